// Modal dialogs. The browser keeps the focus inside one, closes it on Escape, and then gives the focus back.

/** @import {Child} from "./dom.js" */
/** @import {IconName} from "./icons.js" */
import { fill, html } from "./dom.js";
import { icon } from "./icons.js";
import { button, prose } from "./widgets.js";

/** @param {string} title @param {Child[]} content */
function open(title, ...content) {
  // A second click, made while the first waited for the server, would open a second dialog.
  document.querySelector("dialog")?.close();
  const dialog = html("dialog", { "aria-label": title, closedby: "any" }, html("h2", {}, title), ...content);
  document.body.append(dialog);
  dialog.showModal();
  /** @type {Promise<string>} */
  const closed = new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue);
    });
  });
  return { dialog, closed };
}

/** Returns whether the user went on.
 * @param {string} title @param {Child[]} content @param {{label: string, isGrave?: boolean}} [action] */
export async function show(title, content, action) {
  const tone = action?.isGrave ? "grave" : "primary";
  const buttons = html(
    "footer",
    {},
    button(action ? "Cancel" : "Close", () => dialog.close()),
    action && html("button", { class: `button ${tone}`, autofocus: true }, action.label),
  );
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    dialog.close("yes");
  };
  const { dialog, closed } = open(title, html("form", { onsubmit }, ...content, buttons));
  return (await closed) === "yes";
}

/** @param {string} title @param {string} text @param {string} label */
export const confirm = (title, text, label) => show(title, [html("p", {}, ...prose(text))], { label });

/**
 * Lets the user search a list and choose from it. Null if nothing was chosen.
 * @template T
 * @param {string} title
 * @param {{value: T, label: string, note?: string, group?: string, icon?: IconName}[]} items
 * @returns {Promise<T | null>}
 */
export async function pick(title, items) {
  let [matches, active] = [items, 0];
  const list = html("div", { role: "listbox", id: "choices", "aria-label": title, tabindex: -1 });
  const choose = (/** @type {number} */ index) => matches[index] && dialog.close(String(items.indexOf(matches[index])));
  const draw = () => {
    const rows = matches.flatMap(({ label, note, group, icon: picture }, index) => [
      group !== matches[index - 1]?.group && html("h3", { role: "presentation" }, group),
      html(
        "div",
        { role: "option", id: `choice-${index}`, "aria-selected": index === active, onclick: () => choose(index) },
        picture && icon(picture),
        html("b", {}, label),
        html("small", {}, ...prose(note ?? "")),
      ),
    ]);
    fill(list, ...rows, matches.length === 0 && html("p", { class: "hint" }, "Nothing matches."));
    search.setAttribute("aria-activedescendant", `choice-${active}`);
    list.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  };
  const oninput = () => {
    const wanted = search.value.trim().toLowerCase();
    matches = items.filter(({ label }) => label.toLowerCase().includes(wanted));
    active = Math.max(0, matches.findIndex(({ label }) => label.toLowerCase() === wanted));
    draw();
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
    if (step === undefined || matches.length === 0) return;
    event.preventDefault();
    active = (active + step + matches.length) % matches.length;
    if (step === 0) choose(active);
    else draw();
  };
  const roles = { role: "combobox", "aria-controls": "choices", "aria-expanded": true, "aria-label": "Search" };
  const search = html("input", { ...roles, placeholder: "Search", autocomplete: "off", oninput, onkeydown });
  draw();
  const { dialog, closed } = open(title, search, list);
  dialog.classList.add("picker");
  const index = await closed;
  return index === "" ? null : items[Number(index)].value;
}
