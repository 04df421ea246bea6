// Starts and stops a run, and keeps its figures current.

/** @import {Counts, Run} from "./types.js" */
import { ask } from "./api.js";
import { Exact, find } from "./json.js";
import { askOfFile, reasonOf, report } from "./requests.js";
import { state, update } from "./state.js";
import { stagesOf } from "./wiring.js";

const POLL_MS = 500;
/** How a table's summary names its lanes. @type {Record<string, string>} */
const ACTIONS = { insert: "inserted", update: "updated", delete: "deleted", skip: "skipped" };

let timer = 0;

export const isRunning = () => state.run?.status === "running" || state.run?.status === "stopping";

export async function poll() {
  const name = state.file?.name;
  /** @type {Run | null | void} */
  const run = await ask("progress", { file: name }).catch(report);
  if (name !== state.file?.name || run === undefined) return;
  const wasRunning = isRunning();
  update({ run, earlierRun: state.run });
  clearTimeout(timer);
  if (isRunning()) timer = setTimeout(poll, POLL_MS);
  else if (wasRunning) loadHistory();
}

export async function loadHistory() {
  const { file } = state;
  const history = await askOfFile("history").catch((error) => (file === state.file ? reasonOf(error) : null));
  if (file === state.file) update({ history });
}

/** @param {Record<string, boolean>} flags @param {string} confirm */
export async function start(flags, confirm) {
  const run = await askOfFile("start", { flags, confirm }).catch(report);
  if (!run) return;
  update({ run, earlierRun: null, tab: "Run", failure: null });
  loadHistory();
  timer = setTimeout(poll, POLL_MS / 2);
}

export const stop = () => askOfFile("stop").then(poll, report);

/** @param {Counts} counts @param {string | null} lane */
function sentTo({ out, rejected, details }, lane) {
  if (lane === null) return out;
  if (Object.keys(details).some((detail) => detail.startsWith("to "))) return details[`to ${lane}`] ?? 0;
  const duplicates = details.duplicates ?? 0;
  return { unique: out - duplicates, duplicate: duplicates, error: rejected }[lane] ?? details[ACTIONS[lane]] ?? 0;
}

/** The records that a stage has sent to these lanes, and how many a second: of late, or in all once the run is over.
 * @param {string} stage @param {(string | null)[]} lanes */
export function flowFrom(stage, lanes) {
  const sent = (/** @type {Counts[] | undefined} */ stages) => {
    const counts = stages?.find(({ name }) => name === stage);
    return counts && lanes.reduce((sum, lane) => sum + sentTo(counts, lane), 0);
  };
  const fresh = (/** @type {Run | null} */ run) => (sent(run?.stages) ?? 0) - (sent(run?.carried) ?? 0);
  const [records, earlier] = [sent(state.run?.stages), isRunning() ? state.earlierRun : null];
  if (!state.run || records === undefined) return null;
  const seconds = state.run.seconds - (earlier?.seconds ?? 0);
  return { records, rate: seconds > 0 ? Math.max(0, fresh(state.run) - fresh(earlier)) / seconds : 0 };
}

/** The time that a stage has worked, for each of its workers. @param {Counts} counts */
export function busySeconds({ name, busy }) {
  const workers = find(stagesOf(state.draft).find((stage) => stage.name === name)?.settings, ["workers"]);
  return busy / (workers instanceof Exact ? Math.max(1, Number(workers.digits)) : 1);
}

export function slowestStage() {
  const worked = (state.run?.stages ?? []).filter((counts) => counts.in > 0 && counts.busy > 0);
  return worked.sort((one, other) => busySeconds(other) - busySeconds(one))[0]?.name;
}
