// Sorts and filters each table within a [data-sortable]. Without it, the tables are just in order.

document.documentElement.dataset.scripted = "";

function arrange(root) {
  const { words, only, order } = root.querySelector("form").elements;
  const [column, sign] = order.value.split(" ").map(Number);
  const body = root.querySelector("tbody");
  const wanted = words.value.toLowerCase().split(/\s+/);
  // What was not measured goes last, in either direction.
  const keyOf = (row) => row.cells[column].dataset.key ?? row.cells[column].textContent.trim();
  const compare = (a, b) => !a - !b || sign * (isNaN(a - b) ? a.localeCompare(b, "en", { numeric: true }) : a - b);
  const rows = [...body.rows].sort((a, b) => compare(keyOf(a), keyOf(b)) || a.cells[0].textContent - b.cells[0].textContent);
  for (const row of rows) {
    const text = row.textContent.toLowerCase();
    row.hidden = !wanted.every((word) => text.includes(word)) || Boolean(only.value && row.dataset.group !== only.value);
  }
  body.append(...rows);
  for (const heading of root.querySelector("thead tr").cells) {
    heading.ariaSort = heading.cellIndex !== column ? null : sign > 0 ? "ascending" : "descending";
  }
  root.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
}

document.addEventListener("input", ({ target }) => {
  const root = target.closest("[data-sortable]");
  if (root) arrange(root);
});
document.addEventListener("click", ({ target }) => {
  const heading = target.closest("[data-sortable] thead th");
  if (!heading) return;
  const root = heading.closest("[data-sortable]");
  const { order } = root.querySelector("form").elements;
  const [usual, reverse] = [...order.options].filter((option) => parseInt(option.value) === heading.cellIndex);
  (usual.selected ? reverse : usual).selected = true;
  arrange(root);
});
document.addEventListener("submit", (event) => event.target.closest("[data-sortable]") && event.preventDefault());
// After Back, the controls need not be as the server sent them.
addEventListener("pageshow", () => setTimeout(() => document.querySelectorAll("[data-sortable]").forEach(arrange)));
