// Requests to this server. XMLHttpRequest, since fetch cannot tell how far an upload has come.

export class Refusal extends Error {
  /** `field` is the form's field at fault, if one is. */
  constructor(message, field) {
    super(message);
    this.field = field;
  }
}

/** Resolves with the answer's JSON. Rejects with a Refusal, or with the signal's reason. */
export function send(method, url, body = null, { onProgress, signal, headers = {} } = {}) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const request = new XMLHttpRequest();
    request.open(method, url);
    request.responseType = "json";
    const { csrf } = document.body.dataset;
    if (csrf) request.setRequestHeader("X-CSRF-Token", csrf);
    for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
    request.upload.onprogress = (event) => onProgress?.(event.loaded / event.total);
    request.onload = () => (request.status < 400 ? resolve(request.response) : reject(refusalOf(request)));
    request.onerror = async () => reject(await failureOf(body));
    request.onabort = () => reject(signal?.reason ?? new Refusal("The request was cut short. Try again."));
    signal?.addEventListener("abort", () => request.abort());
    request.send(body);
  });
}

const unanswered = new Map();

/** Posts what may make a job. If no answer came, the same request again gets the same job. */
export async function sendOnce(url, fields = null) {
  const what = JSON.stringify([url, fields], (_, value) => (value instanceof File ? [value.name, value.lastModified] : value));
  // Not randomUUID, which plain http lacks.
  if (!unanswered.has(what)) unanswered.set(what, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const answer = await send("POST", url, fields && formOf(fields), { headers: { "Idempotency-Key": unanswered.get(what) } });
  unanswered.delete(what);
  return answer;
}

/** A browser also fails a request whose file was saved again since it was chosen. */
async function failureOf(body) {
  for (const [field, file] of body instanceof FormData ? body : []) {
    try {
      if (file instanceof File) await file.slice(0, 1).arrayBuffer();
    } catch {
      return new Refusal(`${file.name} was changed or moved after you chose it. Choose it again.`, field);
    }
  }
  return new Refusal("The server cannot be reached. Check the connection, and try again.");
}

function refusalOf({ status, response }) {
  if (status === 401) return new Refusal("You are not logged in any more. Reload the page to log in.");
  // A proxy in between answers with no problem document.
  return new Refusal(response?.detail ?? `The server answered with status ${status}. Try again.`);
}

export function formOf(fields) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) form.append(name, value);
  return form;
}
