// All that the page knows. A view watches the parts that it shows.

/** @import {Check, History, OpenFile, Preview, Run, Session} from "./types.js" */
/** @import {Json} from "./json.js" */

export const state = {
  /** @type {Session} */
  session: { environment: "", files: [], first: null, types: [], file_schema: {}, common_schema: {} },
  /** @type {OpenFile | null} */
  file: null,
  /** The pipeline as edited. @type {Json} */
  draft: null,
  /** The draft's text when it was opened or saved. */
  saved: "null",
  /** Changes when the draft has changed other than by typing, so that the form must be built again. */
  revision: 0,
  /** The index of a stage, or null for the pipeline itself. @type {number | null} */
  selected: null,
  /** The setting that the form is asked to focus. @type {string[] | null} */
  sought: null,
  /** @type {Check | null} */
  check: null,
  /** A preview, or why there is none. @type {Preview | string | null} */
  preview: null,
  isPreviewing: false,
  /** In PROD nothing is read until the user asks. */
  mayPreview: false,
  /** @type {Run | null} */
  run: null,
  /** The run at the poll before, from which rates are taken. @type {Run | null} */
  earlierRun: null,
  /** Past runs, or why they are not known. @type {History | string | null} */
  history: null,
  /** The sensitive field whose route the graph shows. @type {string | null} */
  followed: null,
  tab: "Preview",
  /** @type {{message: string, isStale: boolean} | null} */
  failure: null,
};

/** @typedef {typeof state} State */

/** @type {{keys: (keyof State)[], show: () => void}[]} */
const watchers = [];

/** Calls `show` now, and whenever one of `keys` changes. @param {(keyof State)[]} keys @param {() => void} show */
export function watch(keys, show) {
  watchers.push({ keys, show });
  show();
}

/** @param {Partial<State>} changes */
export function update(changes) {
  const before = { ...state };
  Object.assign(state, changes);
  watchers.filter(({ keys }) => keys.some((key) => before[key] !== state[key])).forEach(({ show }) => show());
}

export const isProduction = () => state.session.environment === "PROD";

/** @param {string} name */
export const typeNamed = (name) => state.session.types.find((type) => type.name === name);

/** The preview, or null if there is none. */
export const currentPreview = () => (typeof state.preview === "string" ? null : state.preview);

export const hasErrors = () => Boolean(state.check?.problems.some((problem) => problem.is_error));

/** @param {number} index Of a stage. */
export const problemsOfStage = (index) =>
  (state.check?.problems ?? []).filter(({ path }) => path[0] === "stages" && path[1] === String(index));
