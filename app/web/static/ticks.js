// The jobs that are ticked for comparing. The tab remembers them, so they cross pages and filters.

const STORE = "ticked";
const ADVICE = ["Tick two jobs to compare them.", "Tick one more.", ""];

/** From each job's id to its label. */
const read = () => new Map(JSON.parse(sessionStorage.getItem(STORE)));

function tick(id, label) {
  const ticked = read();
  if (label) ticked.set(id, label);
  else ticked.delete(id);
  sessionStorage.setItem(STORE, JSON.stringify([...ticked]));
  showTicks();
}

export function showTicks() {
  const form = document.getElementById("ticked");
  if (!form) return;
  const ticked = read();
  for (const box of document.querySelectorAll("[data-tick]")) box.checked = ticked.has(box.value);
  const ids = [...ticked.keys()].join();
  if (form.dataset.ids === ids) return;
  form.dataset.ids = ids;
  form.querySelector(".chips").replaceChildren(...[...ticked].map(chip));
  form.querySelector("[role=status]").textContent = ADVICE[ticked.size] ?? `${ticked.size} are ticked. Leave two.`;
  form.classList.toggle("ready", ticked.size > 0);
  const compare = form.querySelector(".btn");
  compare.disabled = ticked.size !== 2;
  compare.classList.toggle("main", ticked.size === 2);
}

function chip([id, label]) {
  const button = Object.assign(document.createElement("button"), { type: "button", className: "chip" });
  button.textContent = `${label} ×`;
  button.ariaLabel = `Untick ${label}`;
  button.onclick = () => tick(id, null);
  return button;
}

document.addEventListener("change", ({ target }) => {
  if (target.dataset.tick) tick(target.value, target.checked && target.dataset.tick);
});

document.addEventListener("formdata", ({ target, formData }) => {
  if (target.id !== "ticked") return;
  formData.delete("job");
  for (const id of read().keys()) formData.append("job", id);
});
