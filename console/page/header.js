// The bar at the top: the file, the environment, saving and running. Below it, the last failure.

import { chooseFile, startOrStop } from "./actions.js";
import { fill, html } from "./dom.js";
import { isEdited, openFile, redo, save, steps, undo } from "./editing.js";
import { icon } from "./icons.js";
import { showKeys } from "./keys.js";
import { isRunning } from "./running.js";
import { state, update, watch } from "./state.js";
import { button, iconButton, notice } from "./widgets.js";

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
}

export function header() {
  const { environment } = state.session;
  const [name, edited] = [html("span"), html("small", { class: "edited", role: "status" })];
  const opener = { class: "button files", title: "Open a file", onclick: chooseFile };
  const files = html("button", opener, name, icon("down"));
  const [back, forward] = [iconButton("Undo", undo, "undo"), iconButton("Redo", redo, "redo")];
  const [saving, running] = [button("Save", save), html("button", { onclick: startOrStop })];
  const editing = html("div", { class: "actions" }, back, forward, saving, running);
  watch(["file", "draft", "saved"], () => {
    name.textContent = state.file?.name ?? "No file";
    edited.textContent = state.file?.kind !== "pipeline" ? "" : isEdited() ? "Not saved" : "Saved";
    edited.classList.toggle("is", isEdited());
    document.title = `${isEdited() ? "• " : ""}${name.textContent} · ${environment} · pipeline`;
    editing.hidden = state.file?.kind !== "pipeline";
    // Not `disabled`, which would drop the focus.
    back.ariaDisabled = String(steps.undo.length === 0);
    forward.ariaDisabled = String(steps.redo.length === 0);
    saving.ariaDisabled = String(!isEdited());
  });
  watch(["run"], () => {
    const label = !isRunning() ? `Run for ${environment}` : state.run?.status === "stopping" ? "Stopping…" : "Stop";
    running.className = `button ${isRunning() || environment === "PROD" ? "grave" : "primary"}`;
    if (running.textContent !== label) fill(running, icon(isRunning() ? "stop" : "play"), label);
  });
  return html(
    "header",
    { class: `top ${environment}` },
    html("h1", {}, html("img", { src: "icon.svg", "aria-hidden": true }), html("span", {}, "pipeline")),
    html("strong", { class: "environment", title: "The environment, as --env set it" }, environment),
    files,
    edited,
    html("span", { class: "spacer" }),
    iconButton("Keyboard shortcuts", showKeys, "keyboard"),
    iconButton("Switch between light and dark", switchTheme, "theme"),
    editing,
  );
}

export function failureBar() {
  const bar = html("div", { class: "failure", role: "alert" });
  watch(["failure"], () => {
    const { failure, file } = state;
    const reload = failure?.isStale && file && button("Reload", () => openFile(file.name), "refresh");
    const dismiss = iconButton("Dismiss", () => update({ failure: null }), "close");
    fill(bar, failure && notice("error", failure.message, reload, dismiss));
  });
  return bar;
}
