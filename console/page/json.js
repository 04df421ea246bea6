// JSON that loses nothing. JSON.parse would round long numbers, and move keys such as "1" to the front.

/** A number, as it was written. */
export class Exact {
  /** @param {string} digits */
  constructor(digits) {
    this.digits = digits;
  }
}

/** @typedef {null | boolean | string | Exact | Json[] | Map<string, Json>} Json */
/** @typedef {Map<string, Json>} Entries */

/** @param {string} text */
export const isNumber = (text) => /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/.test(text);

/** Throws a SyntaxError if the text is not JSON. @param {string} text @returns {Json} */
export function parse(text) {
  JSON.parse(text.trim());
  const tokens = (text.match(/"(?:[^"\\]|\\.)*"|[{}[\]]|[^\s,:{}[\]"]+/g) ?? []).reverse();
  /** @returns {Json} */
  const next = () => {
    const token = tokens.pop() ?? "null";
    if (token !== "[" && token !== "{") return isNumber(token) ? new Exact(token) : JSON.parse(token);
    const members = [];
    while (tokens.at(-1) !== "]" && tokens.at(-1) !== "}") members.push(next());
    tokens.pop();
    if (token === "[") return members;
    const entries = new Map();
    for (let index = 0; index < members.length; index += 2) entries.set(members[index], members[index + 1]);
    return entries;
  };
  return next();
}

/** @param {Json} value @returns {string} */
export function stringify(value) {
  if (value instanceof Exact) return value.digits;
  if (Array.isArray(value)) return `[${value.map(stringify).join(", ")}]`;
  if (!(value instanceof Map)) return JSON.stringify(value);
  return `{${[...value].map(([key, inner]) => `${JSON.stringify(key)}: ${stringify(inner)}`).join(", ")}}`;
}

/** @param {Json | undefined} root @param {string[]} path @returns {Json | undefined} */
export function find(root, path) {
  let value = root;
  for (const step of path) {
    value = value instanceof Map ? value.get(step) : Array.isArray(value) ? value[Number(step)] : undefined;
  }
  return value;
}

/** Empty if there is no text there. @param {Json | undefined} root @param {string[]} path */
export function textAt(root, ...path) {
  const value = find(root, path);
  return typeof value === "string" ? value : "";
}

/** Removes the value if it is undefined. @param {Json} root @param {string[]} path @param {Json | undefined} value */
export function put(root, path, value) {
  const [parent, step] = [find(root, path.slice(0, -1)), path[path.length - 1]];
  if (Array.isArray(parent)) parent.splice(Number(step), 1, ...(value === undefined ? [] : [value]));
  else if (parent instanceof Map && value === undefined) parent.delete(step);
  else if (parent instanceof Map && value !== undefined) parent.set(step, value);
}

/** Changes the entries as a list, since a Map can only append. @param {Entries} entries
 * @param {(list: [string, Json][]) => void} change */
export function rearrange(entries, change) {
  const list = [...entries];
  change(list);
  entries.clear();
  list.forEach(([key, value]) => entries.set(key, value));
}

/** The name itself, or with the first number that makes it new. @param {string} name @param {string[]} taken */
export function freshName(name, taken) {
  let fresh = name;
  for (let number = 2; taken.includes(fresh); number++) fresh = `${name}_${number}`;
  return fresh;
}
