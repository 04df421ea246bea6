// The Run and History tabs: the figures of the run in hand, and those of earlier ones.

/** @import {Figures, History, PastRun} from "./types.js" */
import { chart } from "./chart.js";
import { html } from "./dom.js";
import { busySeconds, isRunning, loadHistory, slowestStage } from "./running.js";
import { state } from "./state.js";
import { button, count, duration, notice, phrase, placeholder, prose, statusBadge, table } from "./widgets.js";

/** @param {Figures} figures */
function causesOf({ causes }) {
  const rows = causes.map(({ stage, cause, count }) => [stage, html("span", {}, ...phrase(cause)), count]);
  return rows.length > 0 ? [html("h3", {}, "Rejects by cause"), table(["Stage", "Cause", "Records"], rows)] : [];
}

export function runTab() {
  const { run } = state;
  if (!run) return [placeholder("No run yet", "Start one with Run. Earlier ones are under History.")];
  const { read, delivered, rejected } = run.figures;
  const tiles = Object.entries({ Read: read, Delivered: delivered, Rejected: rejected }).map(([name, records]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, count(records))),
  );
  const slowest = slowestStage();
  const rows = run.stages.map((counts) => {
    const share = Math.min(1, busySeconds(counts) / run.seconds);
    const bar = html("progress", { value: share, class: counts.name === slowest && "slowest", "aria-hidden": true });
    const busy = html("span", { class: "busy" }, bar, `${Math.round(share * 100)}%`);
    return [counts.name, counts.in, counts.out, counts.filtered, counts.rejected, busy];
  });
  const progress = isRunning() && html("progress", { value: run.share_read, "aria-label": "Share of the input read" });
  return [
    html("div", { class: "status" }, statusBadge(run.status), duration(run.seconds), progress),
    run.error && notice("error", run.error),
    html("dl", { class: "tiles" }, ...tiles),
    chart(run),
    ...causesOf(run.figures),
    html("h3", {}, "Stages"),
    table(["Stage", "In", "Out", "Filtered", "Rejected", "Busy"], rows),
  ];
}

/** @param {PastRun} run @param {number} index */
function pastRun({ id, status, started, ended, error, figures }, index) {
  const when = new Date(started * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  const { read, delivered, rejected } = figures;
  const totals = `${count(read)} read, ${count(delivered)} delivered, ${count(rejected)} rejected`;
  const took = ended === null ? "" : `, which took ${ended > started ? duration(ended - started) : "under 1 s"}`;
  return html(
    "details",
    { class: "card", open: index === 0 },
    html("summary", { "data-key": id }, statusBadge(status), html("b", {}, when), html("small", {}, totals)),
    html("p", { class: "hint" }, `Run ${id}${took}.`),
    error && notice("error", error),
    ...causesOf(figures),
  );
}

/** @param {History} history */
function outstandingOf({ outstanding, error_path }) {
  if (outstanding.length === 0) return [];
  const rows = outstanding.map(({ stage, field, cause, count, first }) => {
    const where = `${field === null ? "First" : `In ${field}, first`} at ${first.split("/").at(-1)}`;
    const lines = [html("span", {}, ...phrase(cause)), html("small", {}, where)];
    return [stage, html("span", { class: "cause" }, ...lines), count];
  });
  const kept = error_path ? `They are kept in \`${error_path}\`. ` : "";
  return [
    html("h3", {}, "Outstanding rejects"),
    table(["Stage", "Cause", "Records"], rows),
    html("p", { class: "hint" }, ...prose(`${kept}To load them, use \`pipeline errors --replay\`.`)),
  ];
}

export function historyTab() {
  const { history } = state;
  if (history === null) return [placeholder("Reading the state folder…", "")];
  const refresh = button("Refresh", loadHistory, "refresh");
  if (typeof history === "string") return [placeholder("No history", `${history}.`, refresh)];
  const { runs, positions, undelivered } = history;
  const never = `It has not run for ${state.session.environment} with these targets and this state folder.`;
  if (runs.length === 0) return [placeholder("No past runs", never, refresh)];
  return [
    undelivered > 0 && notice("warning", `${count(undelivered)} records are sealed and wait for delivery.`),
    html("div", { class: "status" }, html("h3", {}, "Past runs"), html("span", { class: "spacer" }), refresh),
    ...runs.map(pastRun),
    ...outstandingOf(history),
    html("h3", {}, "Positions"),
    positions.length > 0
      ? html("ul", { class: "targets" }, ...positions.map((position) => html("li", {}, position)))
      : html("p", { class: "hint" }, "None is kept, so the next run reads everything."),
  ];
}
