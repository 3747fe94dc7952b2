// Creates a key, and shows its secret the one time that it is known.

import { send } from "./api.js";
import { refresh } from "./live.js";

const form = document.getElementById("key-form");
const problem = document.getElementById("key-error");
const button = form.querySelector("button");

// The secret must not come back with the Back button.
addEventListener("pagehide", () => (document.getElementById("new-key").hidden = true));

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  problem.textContent = "";
  try {
    const { id, key } = await send("POST", form.action, JSON.stringify(Object.fromEntries(new FormData(form))));
    const panel = document.getElementById("new-key");
    document.getElementById("secret").textContent = key;
    panel.dataset.about = id;
    panel.hidden = false;
    panel.focus();
    // The first key locks this browser out too. A refresh before the login would lose the secret.
    if ("first" in form.dataset) await send("POST", "/login", new URLSearchParams({ key }));
    await refresh();
    form.reset();
  } catch (error) {
    problem.textContent = error.message;
  } finally {
    button.ariaDisabled = null;
  }
});
