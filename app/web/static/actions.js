// What the buttons that several pages share do. See `action` and `copy` in templates/ui.html.

import { send, sendOnce } from "./api.js";
import { refresh } from "./live.js";
import { toast } from "./toast.js";

export async function act(button) {
  const { method, url, then, ask, askDetail } = button.dataset;
  if (ask && !(await confirmed(ask, askDetail, button.dataset.verb ?? button.textContent))) return;
  await whileBusy(button, async () => {
    const answer = await (method === "POST" ? sendOnce(url) : send(method, url));
    for (const notice of document.querySelectorAll("[data-about]")) notice.hidden ||= url.includes(notice.dataset.about);
    return then === "answer" ? (answer.url ?? `/jobs/${answer.id}`) : then;
  });
  if (!then) await refresh();
}

export async function tryExample(button) {
  const label = button.textContent;
  button.textContent = "Preparing the example…";
  await whileBusy(button, async () => {
    const fields = await send("POST", "/dashboard/example");
    return `/jobs/${(await sendOnce("/v1/jobs", fields)).id}`;
  });
  button.textContent = label;
}

export async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  } catch {
    // Browsers offer the clipboard only over https and on localhost.
    getSelection().selectAllChildren(source);
    toast("The text is selected. Press Ctrl+C or ⌘C to copy it.");
  }
}

export function switchTheme() {
  const root = document.documentElement;
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme ?? usual) === "dark" ? "light" : "dark";
  root.dataset.theme = theme;
  // In a cookie, so that the next page arrives in it. Back at the system's, it follows that again.
  const seconds = theme === usual ? 0 : 365 * 24 * 3600;
  document.cookie = `fusewright_theme=${theme}; path=/; max-age=${seconds}; samesite=lax`;
}

/** If `work` gives an address, the button stays busy until that page has come. */
async function whileBusy(button, work) {
  // Not `disabled`, which would take the keyboard's focus away.
  button.ariaDisabled = "true";
  button.dataset.keep = "";
  toast();
  try {
    const next = await work();
    if (next) return location.assign(next);
  } catch (error) {
    toast(error.message);
  }
  release(button);
}

export function release(button) {
  button.ariaDisabled = null;
  delete button.dataset.keep;
}

function confirmed(question, detail, verb) {
  const dialog = document.getElementById("confirm");
  dialog.querySelector("h2").textContent = question;
  dialog.querySelector("p").textContent = detail;
  dialog.querySelector("[value=yes]").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
