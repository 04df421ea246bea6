// A form made from a JSON Schema: groups of settings, lists and maps, down to the controls.

/** @import {Place} from "./controls.js" */
/** @import {Entries, Json} from "./json.js" */
/** @import {Schema} from "./types.js" */
import { control, keyOf, set, textBox } from "./controls.js";
import { pick } from "./dialogs.js";
import { fill, html } from "./dom.js";
import { edit } from "./editing.js";
import { find, freshName, rearrange } from "./json.js";
import { blank, shapeOf } from "./shapes.js";
import { state, update } from "./state.js";
import { button, iconButton, notice, prose, withoutStage } from "./widgets.js";
import { redirect, rewire, stagesOf } from "./wiring.js";

/** A longer value goes below its name. */
const WIDEST_BESIDE = 24;

/** Where each slot for problems is. @type {WeakMap<Element, Place>} */
const slots = new WeakMap();

/** Holds the problems of this place, and of those below it that have no slot. @param {Place} place */
export function problemSlot(place) {
  const slot = html("div", { class: "slot" });
  slots.set(slot, place);
  return slot;
}

/** @param {HTMLElement} form */
export function showProblems(form) {
  const all = [...form.querySelectorAll("div")].flatMap((slot) => {
    const path = slots.get(slot)?.();
    return path ? [{ slot, path }] : [];
  });
  all.sort((one, other) => other.path.length - one.path.length).forEach(({ slot }) => fill(slot));
  for (const { path, is_error, message } of state.check?.problems ?? []) {
    const isOfStage = path[0] === "stages" && path.length > 1;
    const nearest = all.find((it) => it.path.every((step, at) => step === path[at]) && (it.path.length || !isOfStage));
    nearest?.slot.append(notice(is_error ? "error" : "warning", withoutStage(message)));
  }
}

/** @param {Place} place @param {string | number} step @returns {Place} */
const below = (place, step) => () => [...place(), String(step)];

/** @param {Place} place @param {Json} value */
function add(place, value) {
  set(place, value);
  update({ sought: place() });
}

/** @param {Place} place @param {string} name */
const removeButton = (place, name) =>
  iconButton(`Remove ${name}`, () => set(place, undefined), "close", { "data-key": `${keyOf(place)} remove` });

/** @param {string} label @param {Place} place @param {() => unknown} onclick */
const addButton = (label, place, onclick) =>
  button(label, onclick, "add", { class: "button quiet", "data-key": `${keyOf(place)} add` });

/** @param {Place} place Of a list or a map. @param {number} index */
function raiseButton(place, index) {
  /** @param {unknown[]} list */
  const swap = (list) => list.splice(index - 1, 2, list[index], list[index - 1]);
  const raise = (/** @type {Json} */ draft) => {
    const members = find(draft, place());
    if (members instanceof Map) rearrange(members, swap);
    else if (Array.isArray(members)) swap(members);
  };
  const properties = { disabled: index === 0, "data-key": `${keyOf(place)} ${index}` };
  return iconButton("Move up", () => edit(raise), "up", properties);
}

/** @param {Schema} schema @param {Json} value @param {Place} place @returns {HTMLElement} */
function editor(schema, value, place) {
  const { group: settings, values, items, takesOne } = shapeOf(schema);
  if (items && (Array.isArray(value) || (takesOne && value !== null))) return list(items, value, place);
  if (value instanceof Map && settings) return html("div", { class: "nested" }, group(settings, value, place));
  if (value instanceof Map && values) return map(values, value, place);
  return control(schema, value, place);
}

/** The settings that are given, in the file's order, and a button for the others.
 * @param {Schema} schema @param {Entries} entries @param {Place} place @param {string[]} [omitted] */
export function group({ properties = {}, required = [] }, entries, place, omitted = []) {
  /** @type {Map<string, Schema>} */
  const known = new Map(Object.entries(properties));
  known.set("description", { type: "string", description: "A note for whoever reads the file." });
  const isNested = place().length > (place()[0] === "stages" ? 2 : 0);
  const rows = [...entries].filter(([key]) => !omitted.includes(key)).map(([key, value]) => {
    const [schema, own] = [known.get(key) ?? {}, below(place, key)];
    const remove = !required.includes(key) && removeButton(own, key);
    return html(
      "div",
      { class: "setting" },
      html("header", { title: isNested && schema.description }, html("b", {}, key), remove),
      !isNested && key !== "description" && html("p", { class: "hint" }, ...prose(schema.description ?? "")),
      editor(schema, value, own),
      problemSlot(own),
    );
  });
  const others = [...known].filter(([key]) => !entries.has(key) && !omitted.includes(key));
  const choose = async () => {
    const items = others.map(([value, it]) => ({ value, label: value, note: it.description }));
    const key = await pick("Add a setting", items);
    if (key) add(below(place, key), blank(known.get(key) ?? {}));
  };
  return html("div", { class: "group" }, ...rows, others.length > 0 && addButton("Add setting", place, choose));
}

/** @param {Schema} schema Of an item. @param {Json} value A list, or one item that stands for it.
 * @param {Place} place */
function list(schema, value, place) {
  const item = (/** @type {Json} */ inner, /** @type {number} */ index) => {
    const own = below(place, index);
    const tools = [raiseButton(place, index), removeButton(own, `item ${index + 1}`)];
    return html("div", { class: "member" }, editor(schema, inner, own), ...tools, problemSlot(own));
  };
  const append = () => {
    const items = [find(state.draft, place()) ?? []].flat(1);
    set(place, [...items, blank(schema)]);
    update({ sought: [...place(), String(items.length)] });
  };
  const rows = Array.isArray(value) ? value.map(item) : [editor(schema, value, place)];
  return html("div", { class: "members" }, ...rows, addButton("Add item", place, append));
}

/** @param {Json} draft @param {string[]} path Of the map. @param {string} old @param {string} key */
function renameKey(draft, path, old, key) {
  const entries = find(draft, path);
  if (entries instanceof Map) rearrange(entries, (all) => all.forEach((it) => (it[0] = it[0] === old ? key : it[0])));
  if (path.length === 3 && path[2] === "lanes") {
    const { name } = stagesOf(draft)[Number(path[1])];
    rewire(draft, (stages) => redirect(stages, (input) => [input === `${name}.${old}` ? `${name}.${key}` : input]));
  }
}

/** @param {Schema} schema Of a value. @param {Entries} entries @param {Place} place */
function map(schema, entries, place) {
  const keys = () => {
    const current = find(state.draft, place());
    return current instanceof Map ? [...current.keys()] : [];
  };
  const isRoomy = [...entries.values()].some((value) => typeof value === "string" && value.length > WIDEST_BESIDE);
  const rows = [...entries].map(([key, value], index) => {
    const own = () => [...place(), keys()[index]];
    const label = `${place().at(-1)} name ${index + 1}`;
    const names = { class: "key", "aria-label": label, "data-key": `${keyOf(own)} key` };
    const name = textBox(key, names, (text, typedIn) => {
      if (keys().some((taken, at) => taken === text && at !== index)) return "Choose a name that is not taken.";
      return edit((draft) => renameKey(draft, place(), keys()[index], text), { typedIn });
    });
    const tools = [raiseButton(place, index), removeButton(own, key)];
    const kind = `member entry ${isRoomy ? "roomy" : ""}`;
    return html("div", { class: kind }, name, editor(schema, value, own), ...tools, problemSlot(own));
  });
  const append = () => add(below(place, freshName("name", keys())), blank(schema));
  return html("div", { class: "members" }, ...rows, addButton("Add entry", place, append));
}
