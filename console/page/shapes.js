// Reads a JSON Schema as the kinds of value that a setting takes.

/** @import {Entries, Json} from "./json.js" */
/** @import {Schema} from "./types.js" */
import { Exact } from "./json.js";

/** @param {Schema} schema @returns {Schema[]} */
function alternatives(schema) {
  return (schema.anyOf ?? schema.oneOf ?? schema.allOf)?.flatMap(alternatives) ?? [schema];
}

/** @param {Schema} schema */
export function shapeOf(schema) {
  const options = alternatives(schema);
  const open = options.filter((option) => !option.enum && option.const === undefined);
  const types = open.flatMap((option) => option.type ?? []).filter((type) => type !== "null");
  const choices = options.flatMap(({ enum: listed, const: single, description }) =>
    (listed ?? [single]).flatMap((value) => (value ? [{ value, description: listed ? "" : description }] : [])),
  );
  const objects = open.filter((option) => [option.type].flat().includes("object"));
  const values = objects.find((option) => option.additionalProperties)?.additionalProperties;
  const isAny = open.some((option) => !option.type);
  return {
    choices,
    isAny,
    isText: types.includes("string"),
    isFlag: types.includes("boolean"),
    isNumber: types.includes("integer") || types.includes("number"),
    /** The schema of an object with named settings. */
    group: objects.find((option) => option.properties),
    /** That of a map's values. */
    values: values === true ? {} : values || undefined,
    /** That of a list's items. */
    items: open.find((option) => option.items)?.items,
    /** One item may stand for a list of one. */
    takesOne: isAny || choices.length > 0 || types.some((type) => type !== "array"),
  };
}

/** The value with which a new setting starts. @param {Schema} schema @returns {Json} */
export function blank(schema) {
  const { choices, isAny, isText, isFlag, isNumber, group, values, items } = shapeOf(schema);
  if (items) return [blank(items)];
  if (isText || isAny) return "";
  if (choices.length > 0) return choices[0].value;
  if (isFlag) return schema.default !== true;
  if (isNumber) return new Exact(String(Math.max(1, schema.minimum ?? 1)));
  if (group) return blankGroup(group);
  return values ? new Map() : null;
}

/** The required settings, or else the first, which is the main one. @param {Schema} group @returns {Entries} */
export function blankGroup({ properties = {}, required }) {
  const keys = required ?? Object.keys(properties).slice(0, 1);
  return new Map(keys.map((key) => [key, blank(properties[key])]));
}
