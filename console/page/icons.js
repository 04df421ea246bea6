// Line drawings on a grid of 16.

import { svg } from "./dom.js";

const PATHS = {
  add: "M8 3v10M3 8h10",
  alert: "M8 2 1.5 13.5h13zM8 6.5v3M8 11.5v.01",
  check: "m3 8.5 3.2 3.2L13 4.5",
  close: "m4 4 8 8M12 4l-8 8",
  database: "M3 4c0-2.6 10-2.6 10 0v8c0 2.6-10 2.6-10 0zM3 4c0 2.6 10 2.6 10 0M3 8c0 2.6 10 2.6 10 0",
  down: "m4 6 4 4 4-4",
  file: "M4 1.5h5L12.5 5v9.5H4zM9 1.5V5h3.5",
  fork: "M8 2v4c0 3-4.5 2-4.5 6v2M8 6c0 3 4.5 2 4.5 6v2",
  keyboard: "M1.5 4h13v8h-13zM4.5 6.7h.01M7 6.7h.01M9.3 6.7h.01M11.5 6.7h.01M5 9.5h6",
  left: "m10 4-4 4 4 4",
  lock: "M3.5 7h9v7h-9zM5.5 7V4.5a2.5 2.5 0 0 1 5 0V7",
  merge: "M8 14v-4c0-3-4.5-2-4.5-6V2M8 10c0-3 4.5-2 4.5-6V2",
  minus: "M3 8h10",
  play: "M4.5 2.5v11l9-5.5z",
  redo: "M10.5 3 13.5 6l-3 3M13.5 6H6a3.5 3.5 0 0 0 0 7h3",
  refresh: "M13.5 8a5.5 5.5 0 1 1-1.8-4.1M12.5 1.5v3h-3",
  right: "m6 4 4 4-4 4",
  script: "m5.5 4.5-3.5 3.5 3.5 3.5M10.5 4.5 14 8l-3.5 3.5",
  search: "M7 2.5a4.5 4.5 0 1 0 .01 0M10.3 10.3 14 14",
  shield: "M8 1.5 2.5 3.5V8c0 3.3 2.5 5.4 5.5 6.5 3-1.1 5.5-3.2 5.5-6.5V3.5z",
  sliders: "M2 4.5h12M2 11.5h12M6 2.5v4M10 9.5v4",
  stop: "M4 4h8v8H4z",
  theme: "M8 2a6 6 0 1 0 6 6.5A4.6 4.6 0 0 1 8 2z",
  trash: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.7 9h6.6l.7-9",
  undo: "M5.5 3 2.5 6l3 3M2.5 6H10a3.5 3.5 0 0 1 0 7H7",
  up: "m4 10 4-4 4 4",
  widen: "M1.5 8h13M4.5 5l-3 3 3 3M11.5 5l3 3-3 3",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @type {[RegExp, IconName][]} */
const BY_TYPE = [
  [/^file_/, "file"],
  [/^(sql|cdc)_/, "database"],
  [/masker$/, "shield"],
  [/^(script|expression_)/, "script"],
  [/^(stream_selector|filter)$/, "fork"],
  [/^(join|aggregate)$/, "merge"],
  [/^lookup$/, "search"],
  [/^validator$/, "check"],
  [/^generator$/, "refresh"],
  [/^trash$/, "trash"],
  [/^placeholder$/, "alert"],
];

/** @param {IconName} name */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: PATHS[name] }));
}

/** @param {string} type @returns {IconName} */
export const iconOfType = (type) => BY_TYPE.find(([pattern]) => pattern.test(type))?.[1] ?? "sliders";
