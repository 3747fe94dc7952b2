// The page of stored files: one that is chosen goes up at once.

import { Refusal } from "./api.js";
import { refresh } from "./live.js";
import { Picker, showError } from "./picker.js";

const status = document.querySelector("#uploader [role=status]");
let upload;

new Picker(document.querySelector("#uploader .picker"), async (picker) => {
  upload?.abort();
  status.textContent = "";
  if (!picker.file) return;
  if (picker.complaint) return showError(picker.root, picker.complaint);
  upload = new AbortController();
  try {
    await picker.upload(upload.signal);
  } catch (error) {
    if (error instanceof Refusal) showError(picker.root, error.message);
    return;
  }
  status.textContent = `${picker.stored.name} is stored.`;
  picker.set(null, null);
  await refresh();
});
