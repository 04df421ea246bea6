// The graph. It is drawn when the draft changes; other changes only annotate it, so that no click is lost.

/** @import {Stage} from "./wiring.js" */
import { addStage, connect, removeSelected } from "./actions.js";
import { fill, html, svg } from "./dom.js";
import { icon, iconOfType } from "./icons.js";
import { NODE, layOut } from "./layout.js";
import { flowFrom, isRunning, slowestStage } from "./running.js";
import { currentPreview, problemsOfStage, state, update, watch } from "./state.js";
import { badge, button, count, iconButton, roughly } from "./widgets.js";
import { isPartOf, outputsOf, stagesOf } from "./wiring.js";

/** Below this zoom the names cannot be read, and the graph scrolls instead. */
const SMALLEST_FIT = 0.7;
/** A graph with more than two stages abreast is given more of the window. */
const BROAD = 3 * NODE.width;

const sheet = html("div", { class: "sheet", role: "group", "aria-label": "Stages", tabindex: -1, onkeydown });
const canvas = html("div", { class: "canvas", onclick: clearSelection }, sheet);
const pane = html("section", { class: "graph", "aria-label": "Graph" });
let layout = layOut([]);
/** @type {HTMLElement[]} */
let nodes = [];
/** @type {{line: SVGElement, label: HTMLElement}[]} */
let edges = [];
/** Null while the zoom follows the size of the pane. @type {number | null} */
let zoom = null;

/** @param {MouseEvent} event */
function clearSelection({ target }) {
  if (target === canvas || target === sheet) update({ selected: null });
}

/** @param {HTMLElement} element @param {{x: number, y: number}} place */
function at(element, { x, y }) {
  Object.assign(element.style, { left: `${x}px`, top: `${y}px` });
  return element;
}

/** The factor at which all of the graph is seen. */
function fit() {
  return Math.floor(100 * Math.min(1, canvas.offsetWidth / layout.width, canvas.offsetHeight / layout.height)) / 100;
}

function scale() {
  const factor = zoom ?? Math.max(SMALLEST_FIT, fit());
  sheet.style.setProperty("zoom", String(factor));
  return factor;
}

/** @param {number | null} factor */
function zoomTo(factor) {
  zoom = factor && Math.min(2, Math.max(0.2, factor));
  scale();
}

/** @param {KeyboardEvent} event */
function onkeydown(event) {
  const index = nodes.findIndex((node) => node === event.target);
  if (index < 0 || event.ctrlKey || event.metaKey || event.altKey) return;
  const here = layout.nodes[index];
  const go = (/** @type {number} */ down, /** @type {number} */ right) => {
    const ahead = layout.nodes.filter(({ row, x }) =>
      down ? (row - here.row) * down > 0 : row === here.row && (x - here.x) * right > 0,
    );
    ahead.sort((a, b) => (a.row - b.row) * down || Math.abs(a.x - here.x) - Math.abs(b.x - here.x));
    update({ selected: layout.nodes.indexOf(ahead[0] ?? here) });
  };
  const act = {
    ArrowDown: () => go(1, 0),
    ArrowUp: () => go(-1, 0),
    ArrowRight: () => go(0, 1),
    ArrowLeft: () => go(0, -1),
    Enter: () => update({ sought: ["stages", String(index)] }),
    Escape: () => update({ selected: null }),
    Delete: removeSelected,
    Backspace: removeSelected,
    a: addStage,
    c: () => connect(index),
  }[event.key];
  if (!act) return;
  event.preventDefault();
  update({ selected: index });
  act();
}

/** The dot under a stage. Dragging it to another stage connects the two. @param {number} from */
function port(from) {
  const line = svg("path", { class: "edge pending" });
  const onpointermove = (/** @type {PointerEvent} */ event) => {
    if (!element.hasPointerCapture(event.pointerId)) return;
    const [{ x, y }, corner, factor] = [layout.nodes[from], sheet.getBoundingClientRect(), scale()];
    const end = `${(event.clientX - corner.left) / factor} ${(event.clientY - corner.top) / factor}`;
    line.setAttribute("d", `M${x} ${y + NODE.height}L${end}`);
    sheet.querySelector("svg")?.append(line);
  };
  const onpointerup = (/** @type {PointerEvent} */ { clientX, clientY }) => {
    const reader = nodes.findIndex((node) => node.contains(document.elementFromPoint(clientX, clientY)));
    if (reader >= 0 && reader !== from) connect(reader, from);
  };
  /** @type {HTMLElement} */
  const element = html("span", {
    class: "port",
    title: "Drag to the stage that is to read this one",
    onpointerdown: (event) => element.setPointerCapture(event.pointerId),
    onlostpointercapture: () => line.remove(),
    onpointermove,
    onpointerup,
  });
  return element;
}

/** Also shows the stage's preview, unless a run or a tab about the graph is in view. @param {number} index */
function open(index) {
  const keepsTab = ["Problems", "Sensitive"].includes(state.tab) || (state.tab === "Run" && isRunning());
  update({ selected: index, tab: keepsTab ? state.tab : "Preview" });
}

/** @param {Stage} stage @param {number} index */
function node(stage, index) {
  const names = { "aria-label": `${stage.name}, ${stage.type}`, title: stage.name, "data-key": `stage ${index}` };
  const element = html(
    "button",
    { class: "node", ...names, onclick: () => open(index) },
    html("span", { class: `emblem ${stage.role}` }, icon(iconOfType(stage.type))),
    html("span", { class: "names" }, html("b", {}, stage.name), html("small", {}, stage.type)),
    html("span", { class: "marks", id: `marks-${index}` }),
    outputsOf(stage).length > 0 && port(index),
  );
  element.setAttribute("aria-describedby", `marks-${index}`);
  Object.assign(element.style, { width: `${NODE.width}px`, height: `${NODE.height}px` });
  return at(element, layout.nodes[index]);
}

function draw() {
  const stages = stagesOf(state.draft);
  layout = layOut(stages);
  nodes = stages.map(node);
  edges = layout.edges.map(({ path, label, to }) => {
    const { x, y } = layout.nodes[to];
    const arrow = svg("path", { d: `M${x - 4} ${y - 5}l4 4 4-4` });
    const line = svg("g", { class: "edge" }, svg("path", { d: path }), arrow);
    return { line, label: at(html("span", { class: "flow" }), label) };
  });
  Object.assign(sheet.style, { width: `${layout.width}px`, height: `${layout.height}px` });
  const lines = svg("svg", { "aria-hidden": true }, ...edges.map(({ line }) => line));
  fill(sheet, lines, ...edges.map(({ label }) => label), ...nodes);
  scale();
}

function markNodes() {
  const [preview, slowest] = [currentPreview(), slowestStage()];
  const journey = state.tab === "Sensitive" && preview?.sensitive.find(({ field }) => field === state.followed);
  stagesOf(state.draft).forEach(({ name }, index) => {
    const problems = problemsOfStage(index);
    const hasError = problems.some((problem) => problem.is_error);
    const hasFailed = preview?.stages.some(({ stage, error }) => isPartOf(stage, name) && error);
    const counted = state.run?.stages.filter((counts) => isPartOf(counts.name, name)) ?? [];
    const rejected = counted.reduce((sum, counts) => sum + counts.rejected, 0);
    const last = journey && Object.entries(journey.stages).filter(([stage]) => isPartOf(stage, name)).at(-1);
    const way = journey && (last ? (last[1] ? "unmasked" : "masked") : "away");
    nodes[index].ariaPressed = String(index === state.selected);
    nodes[index].tabIndex = index === (state.selected ?? 0) ? 0 : -1;
    nodes[index].dataset.tone = hasError || hasFailed ? "error" : way || (name === slowest ? "slowest" : "");
    nodes[index].querySelector(".marks")?.replaceChildren(
      ...[
        problems.length > 0 && badge(hasError ? "error" : "warning", hasError ? "error" : "warning"),
        hasFailed && badge("fails", "error"),
        !way && rejected > 0 && badge(`${roughly(rejected)} rejected`, "error"),
        way && way !== "away" && badge(way, way === "masked" ? "good" : "warning"),
        !way && name === slowest && badge("slowest", "warning"),
      ].filter((mark) => mark instanceof Node),
    );
  });
}

function markEdges() {
  const stages = stagesOf(state.draft);
  layout.edges.forEach(({ from, lanes }, index) => {
    const [{ line, label }, flow] = [edges[index], flowFrom(stages[from].name, lanes)];
    line.classList.toggle("live", isRunning() && Boolean(flow?.rate));
    fill(
      label,
      lanes.some(Boolean) && html("i", {}, lanes.join(", ")),
      flow && html("b", {}, count(flow.records)),
      flow && html("small", {}, `${roughly(Math.round(flow.rate))}/s`),
    );
  });
}

export function graph() {
  const whole = button("Pipeline settings", () => update({ selected: null }), "sliders", { class: "button quiet" });
  const toggleWidth = () => {
    widen.ariaPressed = String(pane.classList.toggle("widened"));
    zoomTo(null);
  };
  const widen = iconButton("Widen the graph", toggleWidth, "widen", { class: "tool widen", "aria-pressed": false });
  watch(["draft"], draw);
  // This is not done at each edit, since the form would move under the pointer.
  watch(["file"], () => {
    pane.classList.toggle("broad", layout.width > BROAD);
    zoomTo(null);
  });
  watch(["draft", "selected", "check", "preview", "run", "followed", "tab"], markNodes);
  watch(["draft", "run"], markEdges);
  watch(["selected", "revision"], () => {
    const node = state.selected === null ? undefined : nodes[state.selected];
    whole.ariaPressed = String(!node);
    if (sheet.contains(document.activeElement)) node?.focus();
  });
  watch(["selected"], () => nodes[state.selected ?? -1]?.scrollIntoView({ block: "nearest", inline: "nearest" }));
  new ResizeObserver(scale).observe(canvas, { box: "border-box" });
  const tools = html(
    "div",
    { class: "toolbar" },
    button("Add stage", addStage, "add"),
    whole,
    html("span", { class: "spacer" }),
    iconButton("Zoom out", () => zoomTo(scale() / 1.2), "minus"),
    button("Fit", () => zoomTo(fit() < SMALLEST_FIT ? fit() : null), undefined, { class: "button quiet" }),
    iconButton("Zoom in", () => zoomTo(scale() * 1.2), "add"),
    widen,
  );
  fill(pane, tools, canvas);
  return pane;
}
