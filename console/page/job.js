// What is shown in the place of the graph: a job's steps, or a note that the folder is empty.

/** @import {OpenFile} from "./types.js" */
import { fill, html } from "./dom.js";
import { openFile } from "./editing.js";
import { state, watch } from "./state.js";
import { badge, button, notice, placeholder, prose } from "./widgets.js";

/** The name in the folder of a path that is relative to the job. @param {string} job @param {string} path */
function beside(job, path) {
  /** @type {string[]} */
  const names = job.split("/").slice(0, -1);
  for (const name of path.split("/").filter((it) => it !== ".")) {
    if (name === ".." && names.length > 0 && names.at(-1) !== "..") names.pop();
    else names.push(name);
  }
  return names.join("/");
}

/** @param {OpenFile} job */
function stepsOf({ name: job, description, flaw, steps = [] }) {
  const items = steps.map(({ name, kind, pipeline }) => {
    const file = state.session.files.find((it) => pipeline !== null && it.name === beside(job, pipeline));
    const link = file ? button(`Open ${pipeline}`, () => openFile(file.name), "file") : html("small", {}, pipeline);
    const spacer = html("span", { class: "spacer" });
    return html("li", { class: "card" }, html("b", {}, name), badge(kind ?? "no kind"), spacer, link);
  });
  return [
    html("h2", {}, job),
    html("p", {}, description),
    flaw && notice("error", flaw),
    html("ol", {}, ...items),
    html("p", { class: "hint" }, ...prose("This is a job. Edit it in an editor, and run it with `pipeline run`.")),
  ];
}

export function jobView() {
  const element = html("div", { class: "job" });
  watch(["file"], () => {
    const { file, session } = state;
    element.hidden = file?.kind === "pipeline";
    if (file) fill(element, ...(element.hidden ? [] : stepsOf(file)));
    else if (session.files.length > 0) fill(element);
    else fill(element, placeholder("This folder has no pipeline", "Write one with `pipeline init DIR`, and reload."));
  });
  return element;
}
