// A message over the page. It stays until it is clicked, or Escape is pressed.

const element = document.getElementById("toast");

export function toast(message = "") {
  if (element.textContent !== message) element.textContent = message;
}

element.addEventListener("click", () => toast());
document.addEventListener("keydown", (event) => event.key === "Escape" && toast());
