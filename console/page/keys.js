// The keys that work anywhere, and the list of all of them.

import { chooseFile, startOrStop } from "./actions.js";
import { show } from "./dialogs.js";
import { html } from "./dom.js";
import { redo, save, undo } from "./editing.js";
import { TAB_NAMES } from "./panel.js";
import { state, update } from "./state.js";
import { table } from "./widgets.js";

const KEYS = [
  ["Ctrl S", "Save"],
  ["Ctrl Enter", "Start or stop a run"],
  ["Ctrl Z", "Undo; with Shift, redo"],
  ["Ctrl K", "Open a file"],
  ["Esc", "Go to the graph; there, to the pipeline's settings"],
  ["← ↑ ↓ →", "In the graph, select a stage"],
  ["Enter", "Edit its settings"],
  ["A", "Add a stage after it"],
  ["C", "Connect an input to it"],
  ["Delete", "Remove it"],
  ["1 … 6", "Show a tab"],
  ["?", "Show this list"],
];

export function showKeys() {
  const rows = KEYS.map(([keys, effect]) => [html("kbd", {}, keys), effect]);
  return show("Keyboard shortcuts", [table(["Key", "Does"], rows)]);
}

/** @param {KeyboardEvent} event @returns {(() => unknown) | undefined} */
function actionOf({ key, ctrlKey, metaKey, shiftKey, altKey, target }) {
  const isTyping = target instanceof Element && target.matches("textarea, input, select");
  if (altKey) return undefined;
  if ((ctrlKey || metaKey) && key === "k") return chooseFile;
  if (state.file?.kind !== "pipeline") return undefined;
  if (ctrlKey || metaKey) return { s: save, enter: startOrStop, z: shiftKey ? redo : undo }[key.toLowerCase()];
  const node = document.querySelector('.node[tabindex="0"]');
  if (key === "Escape" && node instanceof HTMLElement) return () => node.focus();
  if (isTyping) return undefined;
  const tab = TAB_NAMES[Number(key) - 1];
  return tab ? () => update({ tab }) : { "?": showKeys }[key];
}

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const act = !event.defaultPrevented && !document.querySelector("dialog[open], body[inert]") && actionOf(event);
  if (!act) return;
  event.preventDefault();
  act();
}
