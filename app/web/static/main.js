// What every page loads. Listeners are on the document, since a refresh may replace any element.

import { act, copy, switchTheme, tryExample } from "./actions.js";
import { keepFresh } from "./live.js";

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

function countTicks() {
  const form = document.getElementById("ticked");
  if (!form) return;
  const count = new FormData(form).getAll("job").length;
  const advice = ["Tick two jobs to compare them.", "Tick one more.", "Two jobs are ticked."];
  const status = form.querySelector("[role=status]");
  const text = advice[count] ?? `${count} are ticked. Leave two.`;
  if (status.textContent !== text) status.textContent = text;
  form.classList.toggle("ready", count > 0);
  form.querySelector("button").disabled = count !== 2;
  form.querySelector("button").classList.toggle("main", count === 2);
}

document.addEventListener("change", countTicks);
document.addEventListener("refreshed", countTicks);
addEventListener("pageshow", countTicks);
countTicks();
keepFresh();
