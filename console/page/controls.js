// The controls for one value: text, a number, a flag, a choice, or any JSON.

/** @import {Child} from "./dom.js" */
/** @import {Json} from "./json.js" */
/** @import {Schema} from "./types.js" */
import { html } from "./dom.js";
import { edit } from "./editing.js";
import { Exact, find, isNumber, parse, put, stringify } from "./json.js";
import { blank, blankGroup, shapeOf } from "./shapes.js";
import { state } from "./state.js";
import { iconButton } from "./widgets.js";

/** Gives a value's path. It is called at each edit, since a key in the path may have been retyped.
 * @typedef {() => string[]} Place */

const SEVERAL_LINES = ["source", "query", "description"];

/** @param {Place} place */
export const keyOf = (place) => JSON.stringify(place());

/** @param {Place} place @param {Json | undefined} value @param {Element} [typedIn] */
export const set = (place, value, typedIn) => edit((draft) => put(draft, place(), value), { typedIn });

/** @param {Place} place Its name for a screen reader: the path below the stage. */
const labelOf = (place) => place().slice(place()[0] === "stages" ? 2 : 0).join(" ");

/**
 * A box whose text is taken at each keystroke, unless `take` returns what is wrong with it.
 * @param {string} text @param {import("./dom.js").Properties} properties
 * @param {(text: string, box: HTMLElement) => string | void} take
 */
export function textBox(text, properties, take) {
  const fault = html("small", { class: "fault", role: "alert" });
  const oninput = () => {
    const found = take(box.value, box);
    fault.textContent = found ? `${found} Until then the last good value counts.` : "";
    box.ariaInvalid = String(Boolean(found));
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const isPlainEnter = event.key === "Enter" && !event.ctrlKey && !event.metaKey;
    if (isPlainEnter && box.ariaMultiLine !== "true") event.preventDefault();
  };
  const rows = text.split("\n").length;
  const plain = { rows, spellcheck: "false", autocomplete: "off", "aria-multiline": rows > 1 };
  const box = html("textarea", { ...plain, ...properties, oninput, onkeydown }, text);
  return html("div", { class: "box" }, box, fault);
}

/** @param {string} text @param {string} title @param {() => void} onclick @param {Place} place */
function switchButton(text, title, onclick, place) {
  const names = { title, "aria-label": `${title}: ${labelOf(place)}`, "data-key": `${keyOf(place)} switch` };
  return html("button", { type: "button", class: "tool switch", ...names, onclick }, text);
}

/** @param {Json} value @param {Place} place @param {{isJson: boolean, takesNumber: boolean}} how */
function typed(value, place, { isJson, takesNumber }) {
  const text = typeof value === "string" && !isJson ? value : stringify(value);
  const isLong = SEVERAL_LINES.includes(place().at(-1) ?? "") || text.includes("\n");
  const names = { "aria-label": labelOf(place), "data-key": keyOf(place), "aria-multiline": isLong };
  return textBox(text, { ...names, class: isJson && "json" }, (text, box) => {
    if (!isJson) return set(place, takesNumber && isNumber(text) ? new Exact(text) : text, box);
    const parsed = parseOrNothing(text);
    return parsed === undefined ? 'Write JSON, such as 12, true, null or "text".' : set(place, parsed, box);
  });
}

/** @param {string} text */
function parseOrNothing(text) {
  try {
    return parse(text);
  } catch {
    return undefined;
  }
}

/** A value of any type is typed as text or as JSON, so that 12 and "12" can be told apart.
 * @param {Json} value @param {Place} place @param {boolean} isJson @returns {HTMLElement} */
function textOrJson(value, place, isJson) {
  const toggle = () => {
    const current = find(state.draft, place()) ?? null;
    if (isJson && typeof current !== "string") return set(place, stringify(current));
    const other = textOrJson(current, place, !isJson);
    element.replaceWith(other);
    other.querySelector("textarea")?.focus();
  };
  const other = switchButton(isJson ? "JSON" : "text", isJson ? "Make it text" : "Type it as JSON", toggle, place);
  const element = row(typed(value, place, { isJson, takesNumber: false }), other);
  return element;
}

/** @param {Child[]} children */
const row = (...children) => html("div", { class: "control" }, ...children);

/** @param {Schema} schema @param {Json} value @param {Place} place */
export function control(schema, value, place) {
  const { choices, isAny, isText, isFlag, isNumber: takesNumber, group } = shapeOf(schema);
  const names = { "aria-label": labelOf(place), "data-key": keyOf(place) };
  const toExpression = () => switchButton("${}", "Use an expression", () => set(place, "${}"), place);
  if (typeof value === "boolean" && isFlag && !isText) {
    const onchange = () => set(place, !value);
    const box = html("input", { ...names, type: "checkbox", checked: value, onchange });
    return row(html("label", { class: "toggle" }, box, String(value)), toExpression());
  }
  if (!isText && choices.some((choice) => choice.value === value)) {
    const options = choices.map((choice) => html("option", { selected: choice.value === value }, choice.value));
    /** @type {HTMLSelectElement} */
    const select = html("select", { ...names, onchange: () => set(place, select.value) }, ...options);
    return row(select, group ? detailsButton(group, place) : toExpression());
  }
  const fits = typeof value === "string" ? !(takesNumber && isNumber(value)) : takesNumber && value instanceof Exact;
  if (isAny || !fits || (isText && isFlag)) return textOrJson(value, place, typeof value !== "string" || !fits);
  const box = typed(value, place, { isJson: false, takesNumber });
  if (group && isText) return row(box, detailsButton(group, place));
  const reset = () => set(place, blank(schema));
  return row(box, !isText && !takesNumber && switchButton("reset", "Use a plain value", reset, place));
}

/** Turns the short form of a setting into the long one, whose first key it stands for.
 * @param {Schema} group @param {Place} place */
function detailsButton(group, place) {
  const [main] = Object.keys(group.properties ?? {});
  const expand = () => set(place, blankGroup(group).set(main, find(state.draft, place()) ?? ""));
  return iconButton(`More settings: ${labelOf(place)}`, expand, "sliders", { "data-key": `${keyOf(place)} more` });
}
