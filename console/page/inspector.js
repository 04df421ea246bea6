// The settings and the documentation of the selected stage, or of the pipeline.

/** @import {Stage} from "./wiring.js" */
import { connect, removeSelected } from "./actions.js";
import { textBox } from "./controls.js";
import { fill, html } from "./dom.js";
import { edit, enter } from "./editing.js";
import { group, problemSlot, showProblems } from "./form.js";
import { icon, iconOfType } from "./icons.js";
import { manual } from "./manual.js";
import { state, typeNamed, update, watch } from "./state.js";
import { badge, button, iconButton, prose, tabList } from "./widgets.js";
import { renameStage, rewire, stagesOf, takesInput } from "./wiring.js";

/** @param {Stage} stage @param {number} index */
function nameSetting({ name }, index) {
  const place = ["stages", String(index), "name"];
  const box = textBox(name, { "aria-label": "name", "data-key": JSON.stringify(place) }, (text, typedIn) => {
    if (text === "" || text.includes(".")) return "Give a name that has no dot.";
    const isTaken = stagesOf(state.draft).some((it, at) => it.name === text && at !== index);
    if (isTaken) return "Choose a name that is not taken.";
    return edit((draft) => renameStage(draft, index, text), { typedIn });
  });
  return html("div", { class: "setting" }, html("header", {}, html("b", {}, "name")), box, problemSlot(() => place));
}

/** @param {Stage} stage @param {number} index */
function inputSetting({ inputs, role }, index) {
  const chips = inputs.map((input, at) => {
    const disconnect = () => edit((draft) => rewire(draft, (stages) => stages[index].inputs.splice(at, 1)));
    return html("span", { class: "chip" }, input, iconButton(`Disconnect ${input}`, disconnect, "close"));
  });
  const more = takesInput(role) && button("Add input", () => connect(index), "add", { class: "button quiet" });
  return html(
    "div",
    { class: "setting", hidden: !more && chips.length === 0 },
    html("header", {}, html("b", {}, "input")),
    html("div", { class: "chips" }, ...chips, more),
    problemSlot(() => ["stages", String(index), "input"]),
  );
}

/** @param {Stage} stage @param {number} index */
function stageForm(stage, index) {
  const [place, common, type] = [() => ["stages", String(index)], state.session.common_schema, typeNamed(stage.type)];
  if (!(stage.settings instanceof Map)) return [problemSlot(place)];
  const schema = { ...type?.schema, properties: { ...type?.schema.properties, ...common.properties } };
  const settings = group(schema, stage.settings, place, ["name", "input", ...(type ? ["type"] : [])]);
  return [problemSlot(place), nameSetting(stage, index), inputSetting(stage, index), settings];
}

/** @param {{name: string, from: string}} parameter */
function valueForm({ name, from }) {
  // The box hides its text, since any parameter may be a URL with a password.
  const names = { "aria-label": `Value of ${name}`, "data-key": `value ${name}` };
  const box = html("input", { ...names, type: "password", autocomplete: "off", required: true });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    enter(name, box.value);
  };
  const mark = from === "missing" ? badge("needs a value", "error") : badge("entered", "good");
  const row = html("div", { class: "control" }, box, html("button", { class: "button" }, "Use"));
  return html("form", { class: "setting", onsubmit }, html("header", {}, html("b", {}, name), mark), row);
}

function pipelineForm() {
  const parameters = state.file?.parameters ?? [];
  const asked = parameters.filter(({ from }) => from === "missing" || from === "entered");
  const outside = parameters.filter(({ from }) => from === "variable" || from === "command line");
  const sources = outside.map(({ name, from }) => `\`${name}\` comes from the ${from}.`).join(" ");
  const hint = `${asked.length > 0 ? "Values are kept until the console ends, and never saved. " : ""}${sources}`;
  const session = [html("h3", {}, "This session"), html("p", { class: "hint" }, ...prose(hint))];
  return [
    problemSlot(() => []),
    hint && html("section", { class: "session" }, ...session, ...asked.map(valueForm)),
    state.draft instanceof Map && group(state.session.file_schema, state.draft, () => [], ["stages", "$schema"]),
  ];
}

/** @param {HTMLElement} form @param {string[]} path */
function focusNearest(form, path) {
  const controls = [...form.querySelectorAll("[data-key]")].filter((it) => it instanceof HTMLElement);
  for (let length = path.length; length > 0; length--) {
    const start = JSON.stringify(path.slice(0, length)).slice(0, -1);
    const within = controls.filter((it) => it.dataset.key?.startsWith(start));
    const found = within.find((it) => !it.matches(".tool")) ?? within[0];
    if (found instanceof HTMLTextAreaElement && found.matches(".key")) found.select();
    if (found) return found.focus();
  }
  form.focus();
}

export function inspector() {
  const [heading, promise] = [html("div", { class: "heading" }), html("div", { class: "promise" })];
  const body = html("div", { class: "scroll", role: "tabpanel", tabindex: -1 });
  let tab = "Settings";
  const tabs = tabList("About the stage", ["Settings", "Documentation"], (name) => {
    tab = name;
    drawBody();
    body.scrollTop = 0;
  });
  const current = () => (state.selected === null ? undefined : stagesOf(state.draft)[state.selected]);
  const drawBody = () => {
    const [stage, { common_schema, file_schema }] = [current(), state.session];
    tabs.mark(tab);
    body.ariaLabel = tab;
    body.tabIndex = tab === "Settings" ? -1 : 0;
    if (tab === "Settings") fill(body, ...(stage ? stageForm(stage, state.selected ?? 0) : pipelineForm()), promise);
    else fill(body, stage ? manual(typeNamed(stage.type)?.schema ?? {}, common_schema) : manual(file_schema));
    showProblems(body);
  };
  watch(["draft", "selected"], () => {
    const stage = current();
    fill(
      heading,
      html("span", { class: `emblem ${stage?.role ?? ""}` }, icon(stage ? iconOfType(stage.type) : "sliders")),
      html("div", {}, html("h2", {}, stage?.name ?? "Pipeline"), html("small", {}, stage?.type ?? state.file?.name)),
      stage && iconButton("Remove stage", removeSelected, "trash"),
    );
  });
  watch(["revision", "selected"], drawBody);
  watch(["selected"], () => (body.scrollTop = 0));
  watch(["check", "selected"], () => {
    showProblems(body);
    const guarantee = state.check?.promises.find(({ stage }) => stage === current()?.name)?.guarantee;
    fill(promise, ...(guarantee ? [html("h3", {}, "Guarantee"), html("p", {}, ...prose(guarantee))] : []));
  });
  watch(["sought"], () => {
    const path = state.sought;
    if (!path) return;
    if (tab !== "Settings") tabs.tabs[0].click();
    focusNearest(body, path);
    update({ sought: null });
  });
  return html("section", { class: "inspector", "aria-label": "Settings" }, heading, tabs.element, body);
}
