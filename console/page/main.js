// Signs in, and puts the page together.

import { Refusal, ask, hasToken, keepToken } from "./api.js";
import { fill, html } from "./dom.js";
import { isEdited, openFile } from "./editing.js";
import { graph } from "./graph.js";
import { failureBar, header } from "./header.js";
import { inspector } from "./inspector.js";
import { jobView } from "./job.js";
import { onKey } from "./keys.js";
import { panel } from "./panel.js";
import { report } from "./requests.js";
import { state, update, watch } from "./state.js";
import { notice, prose } from "./widgets.js";

/** Takes the token out of the address, and so out of the tab's history. */
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return false;
  keepToken(token);
  history.replaceState(null, "", location.pathname);
  return true;
}

/** @param {string | null} fault */
function askForToken(fault) {
  const box = html("input", { type: "password", autocomplete: "off", required: true });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    keepToken(box.value.trim().replace(/.*token=/, ""));
    start();
  };
  const form = html(
    "form",
    { class: "welcome", onsubmit },
    html("img", { src: "icon.svg", "aria-hidden": true }),
    html("h1", {}, "pipeline"),
    html("p", {}, ...prose("Paste the link that `pipeline ui` printed, or just its token.")),
    html("label", {}, "Token", box),
    fault && notice("error", fault),
    html("button", { class: "button primary" }, "Open the console"),
  );
  fill(document.body, form);
  box.focus();
}

async function start() {
  if (!hasToken()) return askForToken(null);
  try {
    update({ session: await ask("session") });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return askForToken(error.message);
  }
  const workspace = html("main", {}, graph(), inspector(), panel());
  watch(["file"], () => (workspace.hidden = state.file?.kind !== "pipeline"));
  fill(document.body, header(), failureBar(), workspace, jobView());
  addEventListener("keydown", onKey);
  // While the user was away, the folder may have gained a file.
  addEventListener("focus", () => ask("session").then((session) => update({ session }), report));
  addEventListener("beforeunload", (event) => isEdited() && event.preventDefault());
  const { files, first } = state.session;
  const topmost = files.find(({ name }) => !name.includes("/"))?.name;
  const wanted = [new URLSearchParams(location.hash.slice(1)).get("file"), first, topmost];
  const file = wanted.find((name) => files.some((it) => it.name === name)) ?? files.at(0)?.name;
  if (file) await openFile(file);
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
// A link to a console that was started again on the same port does not load the page anew.
addEventListener("hashchange", () => takeToken() && location.reload());
takeToken();
start();
