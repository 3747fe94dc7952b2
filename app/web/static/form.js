// The job form. The server reads and checks the options as they are typed; files go up last.

import { Refusal, send, sendOnce } from "./api.js";
import { Picker, showError } from "./picker.js";

const TYPING_PAUSE_MS = 300;

const form = document.getElementById("job-form");
const [start, stop, status, problem, curl] = ["start", "stop", "form-status", "form-error", "curl"].map((id) =>
  document.getElementById(id),
);
const fields = new Map([...form.querySelectorAll("[data-field]")].map((field) => [field.dataset.field, field]));
const pickers = [...form.querySelectorAll(".picker")].map((root) => new Picker(root, previewSoon));
const optionFields = [...fields].filter(([, field]) => !field.matches(".picker"));

let timer;
let newestReview = 0;

function draft() {
  const typed = {};
  for (const control of form.querySelectorAll("[name]")) {
    if (control.type === "checkbox") typed[control.name] = String(control.checked);
    else if (control.type !== "radio" || control.checked) typed[control.name] = control.value;
  }
  const [files, stored] = [{}, {}];
  for (const picker of pickers) {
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
  for (const [path, field] of optionFields) {
    // Half a value is no mistake yet.
    const isBeingTyped = !isFinal && field.querySelector("input.control:focus:not([aria-invalid])");
    if (!isBeingTyped) showError(field, answer.errors[path] ?? "");
  }
  return answer;
}

function previewSoon() {
  clearTimeout(timer);
  // An outage is reported when the form is sent, not at every key.
  timer = setTimeout(() => review({ isFinal: false }).catch(() => {}), TYPING_PAUSE_MS);
}

async function submit(signal) {
  for (const picker of pickers) showError(picker.root, picker.complaint);
  const { options } = await review({ isFinal: true });
  if (goToError()) return null;

  const request = { options };
  for (const picker of pickers) {
    // Again if another file was chosen meanwhile.
    while (picker.file && picker.root.dataset.store) {
      status.textContent = `Uploading ${picker.file.name}…`;
      stop.hidden = false;
      picker.root.scrollIntoView({ block: "nearest" });
      await picker.upload(signal);
    }
    if (picker.stored) request[`${picker.role}_id`] = picker.stored.id;
    else if (picker.file) request[picker.role] = picker.file;
  }
  stop.hidden = true;
  status.textContent = "Starting…";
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
  const upload = new AbortController();
  stop.onclick = () => upload.abort();
  start.ariaDisabled = "true";
  problem.textContent = "";
  clearTimeout(timer);
  let job;
  try {
    job = await submit(upload.signal);
  } catch (error) {
    if (error.field) showError(fields.get(error.field), error.message);
    if (!goToError() && error instanceof Refusal) problem.textContent = error.message;
    if (!(error instanceof Refusal || upload.signal.aborted)) throw error;
  } finally {
    status.textContent = upload.signal.aborted ? "The upload was stopped." : "";
    stop.hidden = true;
    if (!job) start.ariaDisabled = null;
  }
  if (job) location.assign(`/jobs/${job.id}`);
});

form.addEventListener("input", previewSoon);
form.addEventListener("focusout", ({ target }) => target.name && previewSoon());
addEventListener("pageshow", () => {
  start.ariaDisabled = null;
  previewSoon();
});
review({ isFinal: false }).catch(() => {});
