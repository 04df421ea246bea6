// The open file: its edits, their checks and previews, and saving.

/** @import {Json} from "./json.js" */
/** @import {OpenFile} from "./types.js" */
import { ask } from "./api.js";
import { confirm } from "./dialogs.js";
import { parse, stringify } from "./json.js";
import { askOfFile, reasonOf, report } from "./requests.js";
import { loadHistory, poll } from "./running.js";
import { hasErrors, isProduction, state, update } from "./state.js";
import { isPartOf, stagesOf } from "./wiring.js";

const TYPING_PAUSE_MS = 250;

/** @typedef {{draft: Json, selected: number | null}} Step */
/** @type {{undo: Step[], redo: Step[]}} */
export const steps = { undo: [], redo: [] };
/** The box that is being typed in. Its keystrokes are undone together. @type {unknown} */
let typedIn = null;
/** Counts the changes, so that the answer about an older draft is dropped. */
let generation = 0;
/** Previews are requested one at a time. */
let previews = Promise.resolve();
let timer = 0;

export const isEdited = () => stringify(state.draft) !== state.saved;

/** @param {string} name */
export async function openFile(name) {
  const text = `The changes to \`${state.file?.name}\` are not saved.`;
  if (isEdited() && !(await confirm("Discard your changes?", text, "Discard"))) return;
  /** @type {OpenFile | void} */
  const file = await ask("open", { file: name }).catch(report);
  if (!file) return;
  history.replaceState(null, "", `#${new URLSearchParams({ file: name })}`);
  previews = Promise.resolve();
  const unknown = { check: null, preview: null, run: null, earlierRun: null, history: null, followed: null };
  adopt(file, { ...unknown, selected: null, mayPreview: !isProduction() });
  if (file.kind === "pipeline") poll();
}

/** @param {OpenFile} file @param {Partial<import("./state.js").State>} [more] */
function adopt(file, more) {
  // Placeholders are numbered anew in each version, so an earlier draft's would mean other secrets.
  [steps.undo, steps.redo, typedIn] = [[], [], null];
  generation += 1;
  const draft = parse(file.text ?? "null");
  update({ file, draft, saved: stringify(draft), revision: state.revision + 1, failure: null, ...more });
  if (file.kind !== "pipeline") return;
  inspect();
  loadHistory();
}

/**
 * @param {(draft: Json) => void} change Is given a copy.
 * @param {{typedIn?: Element, selected?: number | null}} [how] Typing leaves the form as it is.
 */
export function edit(change, how = {}) {
  const draft = parse(stringify(state.draft));
  change(draft);
  if (!how.typedIn || how.typedIn !== typedIn) steps.undo.push({ draft: state.draft, selected: state.selected });
  [steps.redo, typedIn] = [[], how.typedIn];
  const selected = how.selected === undefined ? state.selected : how.selected;
  update({ draft, selected, revision: state.revision + (how.typedIn ? 0 : 1) });
  inspect(how.typedIn ? TYPING_PAUSE_MS : 0);
}

/** @param {Step[]} from @param {Step[]} to */
function travel(from, to) {
  const step = from.pop();
  if (!step) return;
  to.push({ draft: state.draft, selected: state.selected });
  typedIn = null;
  update({ ...step, revision: state.revision + 1 });
  inspect();
}

export const undo = () => travel(steps.undo, steps.redo);
export const redo = () => travel(steps.redo, steps.undo);

/** Checks the draft, and then previews it. A check never waits for a preview, which a server may hold up. */
function inspect(pause = 0) {
  const asked = (generation += 1);
  clearTimeout(timer);
  update({ isPreviewing: state.mayPreview });
  timer = setTimeout(async () => {
    const check = await askOfDraft("check", asked).catch(report);
    if (asked !== generation) return;
    if (check) update({ check });
    if (check && state.mayPreview) await (previews = previews.then(() => takePreview(asked)));
    if (asked === generation) update({ isPreviewing: false });
  }, pause);
}

/** Gives null, even for a refusal, if the draft has changed meanwhile. @param {string} action @param {number} asked */
async function askOfDraft(action, asked) {
  if (asked !== generation) return null;
  const answer = askOfFile(action, { draft: stringify(state.draft) });
  return answer.catch((error) => (asked === generation ? Promise.reject(error) : null));
}

/** @param {number} asked The generation. */
async function takePreview(asked) {
  const preview = hasErrors() ? "mend the errors to see a preview" : await askOfDraft("preview", asked).catch(reasonOf);
  if (asked === generation) update({ preview });
}

export function askForPreview() {
  update({ mayPreview: true });
  inspect();
}

/** Returns whether the file now holds the draft. */
export async function save() {
  if (!isEdited()) return true;
  // An edit made meanwhile would be lost.
  const focused = document.activeElement;
  document.body.inert = true;
  generation += 1;
  /** @type {OpenFile | void} */
  const file = await askOfFile("save", { draft: stringify(state.draft) }).catch(report);
  document.body.inert = false;
  if (focused instanceof HTMLElement) focused.focus();
  if (file) adopt(file);
  else inspect();
  return Boolean(file);
}

/** @param {string} parameter @param {string} value */
export async function enter(parameter, value) {
  /** @type {OpenFile | void} */
  const file = await askOfFile("enter", { parameter, value }).catch(report);
  if (!file) return;
  update({ file, revision: state.revision + 1 });
  inspect();
  loadHistory();
}

/** @param {string} name */
export function selectStage(name) {
  const isWanted = (/** @type {{name: string, type: string}} */ stage) =>
    stage.type === "group" ? isPartOf(name, stage.name) : stage.name === name;
  const index = stagesOf(state.draft).findIndex(isWanted);
  if (index >= 0) update({ selected: index });
}
