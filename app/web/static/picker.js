// One file of a form: dropped, browsed for, or picked from the stored ones.

import { formOf, Refusal, send } from "./api.js";

// A file that misses its zone would otherwise replace the page, and the form with it.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => {
    const hasFiles = event.dataTransfer.types.includes("Files");
    if (hasFiles && !event.target.closest?.(".drop")) event.preventDefault();
  });
}

export class Picker {
  /** A file that is still on the user's machine. */
  file = null;
  /** The id, name and size of one that is on the server. */
  stored = null;
  #upload = null;

  constructor(root, onChange) {
    this.root = root;
    this.role = root.dataset.role;
    this.zone = root.querySelector(".drop");
    this.input = root.querySelector("input");
    this.select = root.querySelector("select");
    const choose = (file, stored) => {
      if (this.#upload) {
        this.set(this.file, null);
        return showError(root, `${this.file.name} is still on its way. Wait for it, or press Remove to stop it.`);
      }
      this.set(file, stored);
      showError(root, "");
      onChange(this);
    };
    // A dialog that is closed without a choice leaves the earlier one.
    this.input.onchange = () => this.input.files[0] && choose(this.input.files[0], null);
    this.select?.addEventListener("change", () => choose(null, this.#selected()));
    root.querySelector("button").onclick = () => {
      this.stop();
      choose(null, null);
      this.input.focus();
    };
    this.zone.ondragover = (event) => {
      event.preventDefault();
      this.zone.classList.add("over");
    };
    this.zone.ondragleave = () => this.zone.classList.remove("over");
    this.zone.ondrop = (event) => {
      event.preventDefault();
      this.zone.classList.remove("over");
      const { files, items } = event.dataTransfer;
      if (files.length > 1 || items[0]?.webkitGetAsEntry()?.isDirectory) {
        showError(root, "Drop one file. Put several, or a folder, into a zip or tar archive.");
      } else if (files.length) choose(files[0], null);
    };
    addEventListener("beforeunload", (event) => this.#upload && event.preventDefault());
    this.set(null, this.#selected());
  }

  set(file, stored) {
    this.file = file;
    this.stored = stored;
    // So that choosing the same file again counts as a change.
    this.input.value = "";
    if (this.select) this.select.value = stored?.id ?? "";
    if (this.select?.selectedIndex < 0) this.select.value = "";
    const chosen = file ?? stored;
    this.zone.classList.toggle("filled", Boolean(chosen));
    this.zone.querySelector("b").textContent = chosen?.name ?? "";
    this.#say(chosen ? `${fileSize(chosen.size)}${stored ? " · on the server" : ""}` : "");
  }

  /** What is known to be wrong before anything is sent. */
  get complaint() {
    const limitMb = Number(this.root.closest("[data-max-mb]").dataset.maxMb);
    if (this.file?.size === 0) return `${this.file.name} is empty. Check that it was written in full.`;
    if (this.file?.size > limitMb * 2 ** 20) {
      return `${this.file.name} is over the server's limit of ${limitMb} MB; FUSEWRIGHT_MAX_UPLOAD_MB sets it.`;
    }
    const isMissing = "required" in this.root.dataset && !this.file && !this.stored;
    return isMissing ? "A model is needed. Drop one here, or browse for it." : "";
  }

  /** Stores the file, so that a second try need not send it again. */
  async upload() {
    const { file } = this;
    const { signal } = (this.#upload = new AbortController());
    const meter = this.zone.querySelector("progress");
    const onProgress = (share) => {
      meter.value = share;
      const sent = `${Math.floor(100 * share)}% of ${fileSize(file.size)}`;
      this.#say(share < 1 ? `Uploading, ${sent}` : "Storing…");
    };
    onProgress(0);
    meter.hidden = false;
    try {
      const stored = await send("POST", this.root.dataset.store, formOf({ file }), { onProgress, signal });
      this.set(null, stored);
    } catch (error) {
      this.set(this.file, this.stored);
      if (error instanceof Refusal) error.field = this.role;
      throw error;
    } finally {
      meter.hidden = true;
      this.#upload = null;
      showError(this.root, "");
    }
  }

  stop() {
    this.#upload?.abort();
    this.#upload = null;
  }

  #selected() {
    const option = this.select?.selectedOptions[0];
    return option?.value ? { id: option.value, name: option.dataset.name, size: Number(option.dataset.size) } : null;
  }

  #say(text) {
    this.zone.querySelector(".chosen .quiet").textContent = text;
  }
}

export function showError(field, message) {
  field.querySelector(".error").textContent = message;
  field.querySelector("input, select").ariaInvalid = message ? "true" : null;
}

function fileSize(bytes) {
  const [unit, scale] = [["GB", 1e9], ["MB", 1e6], ["kB", 1e3]].find(([, each]) => bytes >= each) ?? [];
  return unit ? `${Number((bytes / scale).toPrecision(3))} ${unit}` : `${bytes} bytes`;
}
