// The page of stored files: one that is chosen goes up at once.

import { Refusal } from "./api.js";
import { refresh } from "./live.js";
import { Picker, showError } from "./picker.js";

const status = document.querySelector("#uploader [role=status]");

new Picker(document.querySelector("#uploader .picker"), async (picker) => {
  status.textContent = "";
  if (!picker.file) return;
  if (picker.complaint) return showError(picker.root, picker.complaint);
  try {
    await picker.upload();
  } catch (error) {
    if (error instanceof Refusal) showError(picker.root, error.message);
    else status.textContent = "The upload was stopped.";
    return;
  }
  const { id, name, warning } = picker.stored;
  status.textContent = `${name} is stored. ${warning ?? ""}`;
  status.dataset.about = id;
  status.hidden = false;
  picker.set(null, null);
  await refresh();
});
