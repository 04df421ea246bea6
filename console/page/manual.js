// A stage's documentation, from the descriptions in its schema.

/** @import {Schema} from "./types.js" */
import { html } from "./dom.js";
import { shapeOf } from "./shapes.js";
import { badge, prose } from "./widgets.js";

/** The shape of the setting, or that of its items or values.
 * @param {Schema} schema @returns {ReturnType<typeof shapeOf>} */
function innermost(schema) {
  const shape = shapeOf(schema);
  const inner = shape.items ?? shape.values;
  return inner ? innermost(inner) : shape;
}

/** @param {Schema} schema @returns {HTMLElement} */
function settingsOf({ properties = {}, required = [] }) {
  const entries = Object.entries(properties).flatMap(([key, setting]) => {
    const { choices, group } = innermost(setting);
    const describe = (/** @type {typeof choices[number]} */ { value, description }) =>
      html("li", { class: !description && "bare" }, html("code", {}, value), " ", ...prose(description ?? ""));
    const options = choices.length > 0 && html("ul", {}, ...choices.map(describe));
    return [
      html("dt", {}, key, required.includes(key) && badge("required")),
      html("dd", {}, ...prose(setting.description ?? ""), options, group && settingsOf(group)),
    ];
  });
  return html("dl", {}, ...entries);
}

/** @param {Schema} schema @param {Schema} [common] The settings that every stage has. */
export function manual(schema, common) {
  return html(
    "div",
    { class: "manual" },
    html("p", {}, ...prose(schema.description ?? "")),
    settingsOf(schema),
    common && html("h3", {}, "Every stage"),
    common && settingsOf(common),
  );
}
