// The job form. The server reads and checks the options as they are typed; files go up last.

import { Refusal, send, sendOnce } from "./api.js";
import { Picker, showError } from "./picker.js";

const TYPING_PAUSE_MS = 300;

const form = document.getElementById("job-form");
const [start, stop, status, problem, curl] = ["start", "stop", "form-status", "form-error", "curl"].map((id) =>
  document.getElementById(id),
);
const fields = new Map([...form.querySelectorAll("[data-field]")].map((field) => [field.dataset.field, field]));
const everyPicker = [...form.querySelectorAll(".picker")].map((root) => new Picker(root, changed));
const optionFields = [...fields].filter(([, field]) => !field.matches(".picker"));
const controls = [...form.querySelectorAll("[name]")];
const tabs = [...document.querySelectorAll("a[data-kind]")];

let timer;
let newestReview = 0;

const pickers = () => everyPicker.filter((picker) => !picker.root.hidden);

/** Both kinds of job share the one form, so a change of tab loses nothing. */
function showKind(kind) {
  form.dataset.kind = kind;
  for (const tab of tabs) tab.ariaCurrent = tab.dataset.kind === kind ? "true" : null;
  for (const each of document.querySelectorAll("[data-for]")) each.hidden = each.dataset.for !== kind;
  for (const each of form.querySelectorAll("[data-comparison]")) each.textContent = each.dataset[kind];
  const tab = tabs.find((each) => each.ariaCurrent);
  form.action = tab.dataset.route;
  history.replaceState(history.state, "", tab.pathname + location.search);
}

/** In the history entry, where Back and a reload find it. */
function remember() {
  const values = controls.map((control) => [control.value, control.checked]);
  const stored = everyPicker.map((picker) => picker.stored);
  history.replaceState({ names: controls.map((control) => control.name).join(), values, stored }, "");
}

function recall() {
  const saved = history.state?.names === controls.map((control) => control.name).join() ? history.state : null;
  saved?.values.forEach(([value, checked], index) => Object.assign(controls[index], { value, checked }));
  everyPicker.forEach((picker, index) => picker.set(picker.file, saved ? saved.stored[index] : picker.stored));
}

function draft() {
  const typed = {};
  for (const { name, type, value, checked, dataset } of controls) {
    if ("choice" in dataset) typed[name] = [typed[name], checked && value].filter(Boolean).join();
    else if (type === "checkbox") typed[name] = String(checked);
    else if (type !== "radio" || checked) typed[name] = value;
  }
  const [files, stored] = [{}, {}];
  for (const picker of pickers()) {
    if (picker.stored) stored[picker.role] = picker.stored.id;
    else if (picker.file) files[picker.role] = picker.file.name;
    else if ("required" in picker.root.dataset) files[picker.role] = `${picker.role}.onnx`;
  }
  return { kind: form.dataset.kind, origin: location.origin, fields: typed, files, stored };
}

async function review({ isFinal }) {
  const number = ++newestReview;
  const answer = await send("POST", "/dashboard/review", JSON.stringify(draft()));
  if (number !== newestReview && !isFinal) return answer;
  curl.textContent = answer.curl;
  for (const { root, role } of everyPicker) root.querySelector(".doubt").textContent = answer.doubts[role] ?? "";
  for (const [path, field] of optionFields) {
    // Half a value is no mistake yet, and what an earlier job failed on stays until it is changed.
    const isSpared = "blamed" in field.dataset || field.querySelector("input.control:focus:not([aria-invalid])");
    if (isFinal || !isSpared) showError(field, answer.errors[path] ?? "");
  }
  return answer;
}

function changed() {
  remember();
  clearTimeout(timer);
  // An outage is reported when the form is sent, not at every key.
  timer = setTimeout(() => review({ isFinal: false }).catch(() => {}), TYPING_PAUSE_MS);
}

async function submit() {
  for (const picker of everyPicker) showError(picker.root, picker.root.hidden ? "" : picker.complaint);
  const { options } = await review({ isFinal: true });
  if (goToError()) return null;

  // One that is done may get another file while the next is on its way.
  for (let picker; (picker = pickers().find((each) => each.file && each.root.dataset.store)); remember()) {
    status.textContent = `Uploading ${picker.file.name}…`;
    stop.hidden = false;
    stop.onclick = () => picker.stop();
    picker.root.scrollIntoView({ block: "nearest" });
    await picker.upload();
  }
  stop.hidden = true;
  status.textContent = "Starting…";
  const request = { options };
  for (const { role, stored, file } of pickers()) {
    if (stored) request[`${role}_id`] = stored.id;
    else if (file) request[role] = file;
  }
  return sendOnce(form.action, request);
}

function goToError() {
  const wrong = form.querySelectorAll("[aria-invalid]");
  if (!wrong.length) return false;
  for (const control of wrong) control.closest("details")?.setAttribute("open", "");
  wrong[0].focus();
  problem.textContent = wrong.length > 1 ? `Correct the ${wrong.length} marked fields.` : "Correct the marked field.";
  return true;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (start.ariaDisabled) return;
  start.ariaDisabled = "true";
  problem.textContent = "";
  clearTimeout(timer);
  try {
    const job = await submit();
    if (job) return location.assign(`/jobs/${job.id}`);
  } catch (error) {
    status.textContent = error.name === "AbortError" ? "The upload was stopped." : "";
    if (fields.has(error.field)) showError(fields.get(error.field), error.message);
    if (error instanceof Refusal && !goToError()) problem.textContent = error.message;
    if (!(error instanceof Refusal) && error.name !== "AbortError") reportError(error);
  }
  stop.hidden = true;
  start.ariaDisabled = null;
});

form.addEventListener("input", ({ target }) => {
  delete target.closest("[data-field]")?.dataset.blamed;
  if (target.name) changed();
});
form.addEventListener("focusout", ({ target }) => target.name && changed());
for (const tab of tabs) {
  tab.addEventListener("click", (event) => {
    event.preventDefault();
    if (start.ariaDisabled) return;
    showKind(tab.dataset.kind);
    changed();
  });
}
// After main.js has put the form back as the server sent it.
addEventListener("pageshow", () => {
  recall();
  status.textContent = "";
  review({ isFinal: false }).catch(() => {});
});
form.querySelector("[aria-invalid]")?.focus();
