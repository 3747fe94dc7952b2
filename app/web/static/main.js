// What every page loads. Listeners are on the document, since a refresh may replace any element.

import { act, copy, release, switchTheme, tryExample } from "./actions.js";
import { keepFresh } from "./live.js";
import "./result.js";
import { showTicks } from "./ticks.js";

const BUTTONS = {
  "[data-method]": act,
  "[data-example]": tryExample,
  "[data-copy]": copy,
  "[data-theme-switch]": switchTheme,
};

document.addEventListener("click", ({ target }) => {
  for (const [selector, handle] of Object.entries(BUTTONS)) {
    const button = target.closest(selector);
    if (button && !button.ariaDisabled) handle(button);
  }
  document.querySelectorAll(".menu[open]").forEach((menu) => (menu.open = menu.contains(target)));
});

document.addEventListener("keydown", ({ key }) => {
  const menu = document.querySelector(".menu[open]");
  if (key !== "Escape" || !menu) return;
  menu.open = false;
  menu.querySelector("summary").focus();
});

// On Back, a browser brings back what was typed or ticked, though the page shows something else.
// So every form returns to what the server sent. Pages then restore what they remember themselves.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted || performance.getEntriesByType("navigation")[0]?.type !== "navigate") {
    for (const form of document.querySelectorAll("form:not([action='/login'])")) form.reset();
    for (const busy of document.querySelectorAll("[aria-disabled]")) release(busy);
  }
  showTicks();
});
document.addEventListener("refreshed", showTicks);
showTicks();
keepFresh();
