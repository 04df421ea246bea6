// What the user can do from several places: a button, the graph, or a key.

/** @import {Check} from "./types.js" */
import { confirm, pick, show } from "./dialogs.js";
import { html } from "./dom.js";
import { edit, isEdited, openFile, save } from "./editing.js";
import { iconOfType } from "./icons.js";
import { freshName } from "./json.js";
import { askOfFile, report } from "./requests.js";
import { isRunning, start, stop } from "./running.js";
import { blankGroup } from "./shapes.js";
import { isProduction, state, update } from "./state.js";
import { prose } from "./widgets.js";
import { insertStage, outputsOf, removeStage, rewire, stagesOf, takesInput } from "./wiring.js";

const ROLES = { origin: "Origins", processor: "Processors", destination: "Destinations" };
const FLAGS = [
  ["follow", "Follow", "Keep waiting for new files, rows or changes, until stopped."],
  ["full", "Read everything again", "Incremental origins ignore their positions."],
  ["restart", "Restart", "Give up an interrupted run instead of resuming it."],
];

export async function chooseFile() {
  const describe = (/** @type {{name: string, kind: string}} */ { name, kind }) =>
    /** @type {const} */ ({ value: name, label: name, note: kind === "job" ? "job" : "", icon: "file" });
  const name = await pick("Open a file", state.session.files.map(describe));
  if (name) await openFile(name);
}

/** @param {string} title @param {string[]} outputs @param {boolean} [isAskedAlways] */
async function chooseOutput(title, outputs, isAskedAlways) {
  if (outputs.length < 2 && !isAskedAlways) return outputs.at(0) ?? null;
  return pick(title, outputs.map((output) => ({ value: output, label: output })));
}

/** Adds a stage after the selected one. */
export async function addStage() {
  const [stages, { selected }] = [stagesOf(state.draft), state];
  const after = selected === null ? undefined : stages[selected];
  const type = await pick(
    after ? `Add a stage after ${after.name}` : "Add a stage",
    state.session.types.filter(({ name }) => name !== "placeholder").map((type) => ({
      value: type,
      label: type.name,
      group: ROLES[type.role],
      note: type.schema.description?.split(/\.(?:\s|$)/)[0],
      icon: iconOfType(type.name),
    })),
  );
  if (!type) return;
  const outputs = after && type.role !== "origin" ? outputsOf(after) : [];
  const output = await chooseOutput("Which lane does it read?", outputs);
  if (outputs.length > 0 && output === null) return;
  const name = freshName(type.name, stages.map((stage) => stage.name));
  const settings = new Map([["name", name], ["type", type.name], ...blankGroup(type.schema)]);
  const index = selected === null || type.role === "origin" ? stages.length : selected + 1;
  edit((draft) => insertStage(draft, index, settings, output), { selected: index });
}

export function removeSelected() {
  const { selected } = state;
  if (selected === null) return;
  const next = stagesOf(state.draft).length > 1 ? Math.max(0, selected - 1) : null;
  edit((draft) => removeStage(draft, selected), { selected: next });
}

/** Makes `reader` read `from`, or a stage that the user picks. @param {number} reader @param {number} [from] */
export async function connect(reader, from) {
  const stages = stagesOf(state.draft);
  const { name, role, type, inputs } = stages[reader];
  if (!takesInput(role)) return;
  const sources = stages.filter((_, index) => index !== reader && (from ?? index) === index);
  const outputs = sources.flatMap(outputsOf).filter((output) => type === "join" || !inputs.includes(output));
  const output = await chooseOutput(`Add an input to ${name}`, outputs, from === undefined);
  if (output) edit((draft) => rewire(draft, (all) => all[reader].inputs.push(output)), { selected: reader });
}

export async function startOrStop() {
  if (isRunning()) return stop();
  const question = "A run uses the file on disk, which lacks your changes.";
  if (isEdited() && !((await confirm("Save before running?", question, "Save")) && (await save()))) return;
  // The last check may be of an earlier draft, with other targets.
  /** @type {Check | void} */
  const check = await askOfFile("check", { draft: state.saved }).catch(report);
  if (!check) return;
  if (!check.problems.some((problem) => problem.is_error)) return offerRun(check);
  const message = "the pipeline cannot run until its errors are mended";
  update({ tab: "Problems", failure: { message, isStale: false } });
}

/** @param {Check} check */
async function offerRun({ can_follow, promises }) {
  const { environment } = state.session;
  const flags = FLAGS.filter(([flag]) => flag !== "follow" || can_follow).map(([flag, label, note]) => {
    const box = html("input", { type: "checkbox" });
    return { flag, box, row: html("label", { class: "flag" }, box, html("b", {}, label), html("small", {}, note)) };
  });
  const targets = promises.flatMap(({ location }) => (location ? [location] : []));
  const typed = html("input", { required: true, pattern: environment, autocomplete: "off", autofocus: true });
  const warning = "Sensitive fields may be written unmasked. Type PROD to go on.";
  const isConfirmed = await show(
    `Run for ${environment}`,
    [
      html("p", {}, ...prose(`\`${state.file?.name}\` ${targets.length ? "writes to:" : "keeps no records."}`)),
      html("ul", { class: "targets" }, ...targets.map((target) => html("li", {}, target))),
      ...flags.map(({ row }) => row),
      isProduction() && html("label", { class: "confirmation" }, warning, typed),
    ],
    { label: "Start", isGrave: isProduction() },
  );
  if (isConfirmed) await start(Object.fromEntries(flags.map(({ flag, box }) => [flag, box.checked])), typed.value);
}
