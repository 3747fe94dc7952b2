// Keeps a page fresh by fetching it again, so that the server's templates are the only ones.
// <body data-poll> gives the seconds between fetches; an event from data-events brings one forward.

import { morph } from "./morph.js";
import { toast } from "./toast.js";

// A busy job sends many events a second, and may be timing models on this very machine.
const SHORTEST_PAUSE_MS = 1000;
const PATIENCE_MS = 30_000;

let timer, stream;
let dueAt = Infinity;
let latest = Promise.resolve();
let isOffline = false;

/** One fetch at a time, so that an older page never replaces a newer one. */
export function refresh() {
  latest = latest.then(fetchAndShow).catch(reportError).then(watch);
  return latest;
}

async function fetchAndShow() {
  let response, html;
  try {
    response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    html = await response.text();
  } catch {
    return noteOutage(true);
  }
  if (response.status >= 500 || response.status === 429) return noteOutage(true);
  noteOutage(false);
  // The login has ended, or the job was deleted: the server's own page says so best.
  if (response.redirected || !response.ok) return location.reload();
  show(new DOMParser().parseFromString(html, "text/html"));
}

function show(page) {
  const log = document.querySelector("[data-follow]");
  const wasAtEnd = log && log.scrollHeight - log.scrollTop - log.clientHeight < 24;
  // A parsed page has no scripting, so what it holds there would become real elements.
  for (const root of [document, page]) root.querySelector("noscript")?.remove();
  document.title = page.title;
  morph(document.body, page.body);
  if (wasAtEnd) log.scrollTop = log.scrollHeight;
  document.dispatchEvent(new Event("refreshed"));
}

function noteOutage(isOut) {
  if (isOut !== isOffline) toast(isOut ? "The server does not answer, so this page may be out of date." : "");
  isOffline = isOut;
}

function refreshWithin(ms) {
  if (performance.now() + ms >= dueAt) return;
  clearTimeout(timer);
  dueAt = performance.now() + ms;
  timer = setTimeout(() => {
    dueAt = Infinity;
    if (isWatched()) refresh();
  }, ms);
}

function isWatched() {
  return document.body.dataset.poll && !document.hidden;
}

function watch() {
  const { poll, events } = document.body.dataset;
  if (isWatched()) refreshWithin(1000 * poll);
  // A browser has few connections to one server, so a hidden tab gives its stream up.
  if (!isWatched() || !events) {
    stream?.close();
    stream = null;
  } else if (!stream) {
    stream = new EventSource(events);
    stream.onmessage = () => refreshWithin(SHORTEST_PAUSE_MS);
  }
}

export function keepFresh() {
  const log = document.querySelector("[data-follow]");
  if (log) log.scrollTop = log.scrollHeight;
  document.addEventListener("visibilitychange", () => (isWatched() ? refresh() : watch()));
  watch();
}
