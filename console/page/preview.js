// The Preview tab: one record at a time, before and after the selected stage.

/** @import {Preview, Sample, Sheet, Shown} from "./types.js" */
import { html } from "./dom.js";
import { askForPreview, isEdited, save, selectStage } from "./editing.js";
import { icon } from "./icons.js";
import { currentPreview, hasErrors, state, update } from "./state.js";
import { badge, button, count, iconButton, notice, phrase, placeholder, table } from "./widgets.js";
import { isPartOf, stagesOf } from "./wiring.js";

/** These are kept when the selection changes, so that one record can be followed from stage to stage. */
const chosen = { record: 0, lane: /** @type {string | null} */ (null) };

/** @param {string} reason Why there is no preview. */
function remedyFor(reason) {
  if (hasErrors()) return button("Show the problems", () => update({ tab: "Problems" }));
  return isEdited() && reason.startsWith("save ") ? button("Save", save) : button("Try again", askForPreview);
}

/** What a tab that needs a preview shows until there is one. */
export function whyNoPreview() {
  if (!state.mayPreview) {
    const text = "A preview reads from production, and shows sensitive values unmasked. It writes nothing.";
    return placeholder("Nothing has been read", text, button("Read a sample", askForPreview, "play"));
  }
  if (typeof state.preview !== "string") return placeholder("Reading a sample…", "Nothing is written.");
  return placeholder("No preview", `${state.preview}.`, remedyFor(state.preview));
}

/** @param {Shown} shown @param {string} [change] */
function value({ is, text }, change = "none") {
  if (text === undefined) return html("span", { class: `value no ${change}` }, is === "withheld" && icon("lock"), is);
  const quoted = text === "" || text.trim() !== text ? `"${text}"` : text;
  return html("span", { class: `value ${change}` }, quoted, is === "cut" && badge("cut short"));
}

/** @param {Sheet} sheet @param {boolean} isOrigin @param {() => void} redraw */
function records({ places, fields, removed, count: total }, isOrigin, redraw) {
  if (places.length === 0) return [placeholder("No records", "None of the sample comes out here.")];
  const record = Math.min(chosen.record, places.length - 1);
  const turn = (/** @type {number} */ step) => () => {
    chosen.record = (record + step + places.length) % places.length;
    redraw();
  };
  const rows = fields.map(({ name, kind, cells }) => {
    const { before, after, change } = cells[record];
    const mark = change !== "none" && html("em", { class: change }, change);
    const field = html("span", { class: "field" }, html("b", {}, name), html("small", {}, kind, mark));
    return isOrigin ? [field, value(after)] : [field, value(before, "before"), value(after, change)];
  });
  const pager = html(
    "div",
    { class: "pager" },
    iconButton("Previous record", turn(-1), "left"),
    iconButton("Next record", turn(1), "right"),
    html("span", {}, html("b", {}, `Record ${record + 1}`), ` of ${places.length}, from ${places[record]}`),
    html("small", {}, `${count(total)} in the sample`),
  );
  const gone = removed.length > 0 && html("p", { class: "hint" }, `Removed: ${removed.join(", ")}`);
  const sheet = table(isOrigin ? ["Field", "Value"] : ["Field", "Before", "After"], rows);
  sheet.classList.add("records");
  return [pager, sheet, gone];
}

/** @param {Sample} sample @param {boolean} isOrigin @param {() => void} redraw */
function ofStage({ is_reached, outputs, error, warnings, rejects, rejected, filtered }, isOrigin, redraw) {
  if (!is_reached) return [placeholder("Not reached", "It comes after a failure, or after a destination.")];
  const sheet = outputs.find(({ lane }) => lane === chosen.lane) ?? outputs.find(({ count }) => count) ?? outputs[0];
  const lanes = outputs.map(({ lane, count }) => {
    const choose = () => {
      chosen.lane = lane;
      redraw();
    };
    return lane !== null && button(`${lane} · ${count}`, choose, undefined, { "aria-pressed": lane === sheet.lane });
  });
  const causes = rejects.map(({ place, cause }) => [place.split("/").at(-1), html("span", {}, ...phrase(cause))]);
  return [
    error && notice("error", error),
    ...warnings.map((warning) => notice("warning", warning)),
    outputs.length > 1 && html("div", { class: "chips", role: "group", "aria-label": "Lanes" }, ...lanes),
    ...(error ? [] : records(sheet, isOrigin, redraw)),
    filtered > 0 && html("p", { class: "hint" }, `${count(filtered)} filtered`),
    rejected > 0 && html("h3", {}, `${count(rejected)} rejected`),
    rejected > 0 && table(["Record", "Cause"], causes),
  ];
}

/** @param {Preview} preview */
function overview({ stages }) {
  const rows = stages.map(({ stage, outputs, filtered, rejected, error, is_reached }) => [
    button(stage, () => selectStage(stage), undefined, { class: "link" }),
    outputs.reduce((sum, sheet) => sum + sheet.count, 0),
    filtered,
    rejected,
    error ? badge("fails", "error") : !is_reached && badge("not reached"),
  ]);
  return [
    ...stages.map(({ error }) => error && notice("error", error)),
    html("p", { class: "hint" }, "A sample, taken through every stage. Select one to see its records."),
    table(["Stage", "Out", "Filtered", "Rejected", ""], rows),
  ];
}

/** @param {() => void} redraw */
export function previewTab(redraw) {
  const [preview, stage] = [currentPreview(), stagesOf(state.draft)[state.selected ?? -1]];
  if (!preview) return [whyNoPreview()];
  if (!stage) return overview(preview);
  const inner = preview.stages.filter((it) => stage.type === "group" && isPartOf(it.stage, stage.name));
  if (inner.length > 0) return inner.flatMap((it) => [html("h3", {}, it.stage), ...ofStage(it, false, redraw)]);
  const sample = preview.stages.find((it) => it.stage === stage.name);
  return sample ? ofStage(sample, stage.role === "origin", redraw) : [placeholder("Reading a sample…", "")];
}
