// Makes an element like its freshly fetched twin, in place, so that focus, ticks, selected text
// and scroll positions survive. Children with an id keep their identity when others come or go.

export function morph(present, fresh) {
  if (present.nodeType !== Node.ELEMENT_NODE) {
    if (present.nodeValue !== fresh.nodeValue) present.nodeValue = fresh.nodeValue;
    return;
  }
  // The user or a script owns what is in these.
  if (present.hasAttribute("data-keep") || present.isEqualNode(fresh)) return;
  copyAttributes(present, fresh);

  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...present.children]) if (child.id && !wanted.has(child.id)) child.remove();
  let next = present.firstChild;
  for (const child of [...fresh.childNodes]) {
    const twin = child.id ? findAhead(next, child) : isTwin(next, child) ? next : null;
    if (!twin) {
      present.insertBefore(child, next);
      continue;
    }
    removeBetween(next, twin);
    next = twin.nextSibling;
    morph(twin, child);
  }
  removeBetween(next, null);
}

function isTwin(node, other) {
  return node?.nodeName === other.nodeName && node.id === other.id;
}

function findAhead(node, other) {
  while (node && !isTwin(node, other)) node = node.nextSibling;
  return node;
}

function removeBetween(first, end) {
  while (first !== end) {
    const following = first.nextSibling;
    first.remove();
    first = following;
  }
}

function copyAttributes(present, fresh) {
  for (const name of present.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
}
