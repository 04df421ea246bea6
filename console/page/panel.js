// The tabs beside the settings.

/** @import {Child} from "./dom.js" */
/** @import {State} from "./state.js" */
/** @import {Problem} from "./types.js" */
import { fill, html } from "./dom.js";
import { historyTab, runTab } from "./figures.js";
import { icon } from "./icons.js";
import { previewTab } from "./preview.js";
import { sensitiveTab } from "./sensitive.js";
import { hasErrors, state, update, watch } from "./state.js";
import { badge, placeholder, prose, tabList, withoutStage } from "./widgets.js";
import { stagesOf } from "./wiring.js";

/** @param {Problem} problem @param {number} index */
function problemButton({ path, is_error, message }, index) {
  const selected = path[0] === "stages" && stagesOf(state.draft)[Number(path[1])] ? Number(path[1]) : null;
  const place = selected === null ? ["Pipeline", ...path] : [stagesOf(state.draft)[selected].name, ...path.slice(2)];
  const onclick = () => update({ selected, sought: path });
  return html(
    "button",
    { class: `notice ${is_error ? "error" : "warning"}`, "data-key": index, onclick },
    icon("alert"),
    html("p", {}, html("small", {}, place.join(" › ")), ...prose(withoutStage(message))),
  );
}

function problemsTab() {
  if (!state.check) return [placeholder("Checking…", "")];
  const { problems } = state.check;
  if (problems.length > 0) return problems.map(problemButton);
  return [placeholder("No problems", `The pipeline is valid for ${state.session.environment}.`)];
}

function fileTab() {
  const hint = html("p", { class: "hint" }, "As it will be saved, but for the secrets, which are put back.");
  return [hint, html("pre", { class: "source" }, state.check?.text)];
}

/** Each tab's view, and the state that it watches.
 * @type {Record<string, [(redraw: () => void) => Child[], ...(keyof State)[]]>} */
const TABS = {
  Preview: [previewTab, "preview", "mayPreview", "selected"],
  Problems: [problemsTab, "check"],
  Sensitive: [sensitiveTab, "preview", "mayPreview", "followed"],
  Run: [runTab, "run"],
  History: [historyTab, "history"],
  File: [fileTab, "check"],
};

export const TAB_NAMES = Object.keys(TABS);

export function panel() {
  const tabs = tabList("Views", TAB_NAMES, (tab) => update({ tab }));
  const body = html("div", { class: "scroll", role: "tabpanel", tabindex: 0 });
  const draw = () => fill(body, ...TABS[state.tab][0](draw));
  watch(["tab"], () => {
    tabs.mark(state.tab);
    body.ariaLabel = state.tab;
    draw();
    body.scrollTop = 0;
  });
  Object.entries(TABS).forEach(([name, [, ...keys]]) => watch(keys, () => name === state.tab && draw()));
  watch(["tab", "isPreviewing"], () => {
    body.ariaBusy = String(state.isPreviewing && TABS[state.tab].includes("preview"));
  });
  watch(["check"], () => {
    const problems = state.check?.problems ?? [];
    const mark = problems.length > 0 && badge(`${problems.length}`, hasErrors() ? "error" : "warning");
    fill(tabs.tabs[TAB_NAMES.indexOf("Problems")], "Problems", mark);
  });
  return html("section", { class: "panel", "aria-label": "Results" }, tabs.element, body);
}
