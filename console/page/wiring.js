// Which stage reads which, and the edits that change it. It works on a draft with errors too.

/** @import {Entries, Json} from "./json.js" */
import { find, rearrange, textAt } from "./json.js";
import { state, typeNamed } from "./state.js";

/**
 * @typedef {object} Stage
 * @property {string} name
 * @property {string} type
 * @property {string} role
 * @property {string[]} inputs Each a `stage` or a `stage.lane`, even where the file leaves it unsaid.
 * @property {Json} settings
 */

/** @param {string} role */
export const takesInput = (role) => role !== "origin" && role !== "standalone";

/** What the saved file's group of this stage looks like from outside. @param {Json} settings */
function groupOf(settings) {
  if (textAt(settings, "type") !== "group") return undefined;
  return state.file?.groups.find(({ file }) => file === textAt(settings, "file"));
}

/** Whether a planned stage is the file's stage of this name, or lies in it.
 * @param {string} planned @param {string} name */
export const isPartOf = (planned, name) => planned === name || planned.startsWith(`${name}/`);

/** @param {Json} draft @returns {Stage[]} */
export function stagesOf(draft) {
  const entries = find(draft, ["stages"]);
  return (Array.isArray(entries) ? entries : []).map((settings, index, all) => {
    const [name, type] = [textAt(settings, "name"), textAt(settings, "type")];
    const known = groupOf(settings) ?? typeNamed(type);
    const role = (type === "placeholder" ? textAt(settings, "role") : known?.role) || "processor";
    const input = find(settings, ["input"]) ?? (takesInput(role) && index ? textAt(all[index - 1], "name") : []);
    return { name, type, role, settings, inputs: [input].flat().filter((it) => typeof it === "string") };
  });
}

/** @param {string} output @returns {[stage: string, lane: string | null]} */
export function partsOf(output) {
  const dot = output.indexOf(".");
  return dot < 0 ? [output, null] : [output.slice(0, dot), output.slice(dot + 1)];
}

/** What another stage's `input` may name. @param {Stage} stage */
export function outputsOf({ name, type, role, settings }) {
  const lanes = (/** @type {string[]} */ ...names) => names.map((lane) => `${name}.${lane}`);
  const named = groupOf(settings)?.lanes ?? find(settings, ["lanes"]);
  if (type === "stream_selector") return lanes(...(named instanceof Map ? named.keys() : []), "default");
  if (type === "deduplicator" && find(settings, ["keep_duplicates"])) return lanes("unique", "duplicate");
  if (type === "sql_destination") return lanes("insert", "update", "delete", "skip", "error");
  if (Array.isArray(named) && named.length > 0) return lanes(...named.filter((lane) => typeof lane === "string"));
  return role === "destination" || role === "standalone" ? [] : [name];
}

/** @param {Entries} settings @param {string[]} inputs */
function writeInput(settings, inputs) {
  const input = inputs.length === 1 ? inputs[0] : inputs;
  if (settings.has("input")) settings.set("input", input);
  else rearrange(settings, (list) => list.splice(list.findIndex(([key]) => key === "type") + 1, 0, ["input", input]));
}

/** Lets `change` rearrange the stages and their inputs, and then writes each `input` that has changed.
 * @param {Json} draft @param {(stages: Stage[]) => void} change */
export function rewire(draft, change) {
  if (!(draft instanceof Map)) return;
  const stages = stagesOf(draft);
  change(stages);
  draft.set("stages", stages.map((stage) => stage.settings));
  stagesOf(draft).forEach((written, index) => {
    const { settings, inputs } = stages[index];
    if (settings instanceof Map && JSON.stringify(written.inputs) !== JSON.stringify(inputs)) {
      writeInput(settings, inputs);
    }
  });
}

/** @param {Stage[]} stages @param {(input: string) => string[]} replace */
export function redirect(stages, replace) {
  for (const stage of stages) {
    const inputs = stage.inputs.flatMap(replace);
    // A join may read one output on both sides, and so may a group that holds one.
    stage.inputs = stage.type === "join" || stage.type === "group" ? inputs : [...new Set(inputs)];
  }
}

/** A processor goes between the output and its readers; a destination beside them.
 * @param {Json} draft @param {number} index @param {Entries} settings @param {string | null} output */
export function insertStage(draft, index, settings, output) {
  const [stage] = stagesOf(new Map([["stages", [settings]]]));
  rewire(draft, (stages) => {
    const onward = outputsOf(stage).at(-1);
    if (stage.role === "processor" && onward) redirect(stages, (input) => [input === output ? onward : input]);
    stages.splice(index, 0, { ...stage, inputs: output === null ? [] : [output] });
  });
}

/** Removes a stage. Its readers then read its inputs. @param {Json} draft @param {number} index */
export function removeStage(draft, index) {
  rewire(draft, (stages) => {
    const [gone] = stages.splice(index, 1);
    if (stages.some(({ name }) => name === gone.name)) return;
    redirect(stages, (input) => (partsOf(input)[0] === gone.name ? gone.inputs : [input]));
  });
}

/** @param {Json} draft @param {number} index @param {string} name */
export function renameStage(draft, index, name) {
  rewire(draft, (stages) => {
    const { settings, name: old } = stages[index];
    if (settings instanceof Map) settings.set("name", name);
    if (stages.filter((stage) => stage.name === old).length > 1) return;
    redirect(stages, (input) => [partsOf(input)[0] === old ? name + input.slice(old.length) : input]);
  });
}
