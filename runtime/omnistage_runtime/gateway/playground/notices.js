// Messages that are not part of a turn: one line above the form, and announcements for screen readers.

import { byId } from "./dom.js";

function show(message, className) {
  const line = byId("problem");
  // A screen reader repeats an alert whose text is set again.
  if (line.textContent !== message) line.textContent = message;
  line.className = className;
  line.hidden = !message;
}

export function showError(message) {
  show(message, "error");
}

export function showHint(message) {
  show(message, "hint");
}

export function clear() {
  show("", "");
}

export function announce(message) {
  byId("announcement").textContent = message;
}
