// The small parts that several views share.

/** @import {Child, Properties} from "./dom.js" */
/** @import {IconName} from "./icons.js" */
import { html } from "./dom.js";
import { icon } from "./icons.js";

/** @param {string} label @param {() => unknown} onclick @param {IconName} [picture] @param {Properties} [more] */
export function button(label, onclick, picture, more) {
  const properties = { type: "button", class: "button", "data-key": label, onclick, ...more };
  return html("button", properties, picture && icon(picture), html("span", {}, label));
}

/** @param {string} label @param {() => unknown} onclick @param {IconName} picture @param {Properties} [more] */
export function iconButton(label, onclick, picture, more) {
  const names = { title: label, "aria-label": label, "data-key": label };
  return html("button", { type: "button", class: "tool", ...names, onclick, ...more }, icon(picture));
}

/** Text in which backticks mark code. @param {string} text */
export const phrase = (text) => text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));

/** A message or a doc comment, as a sentence and without its links. @param {string} text */
export const prose = (text) =>
  phrase(text.replace(/\[([^\]]+)\]\([^)\s]+\)/g, "$1").replace(/^[a-z]/, (it) => it.toUpperCase()));

/** For a diagnostic that stands beside its stage's name. @param {string} message */
export const withoutStage = (message) => message.replace(/^stage `[^`]*`: /, "");

/** @param {"error" | "warning" | "info"} tone @param {string} text @param {Child[]} actions */
export function notice(tone, text, ...actions) {
  const picture = icon(tone === "info" ? "check" : "alert");
  return html("div", { class: `notice ${tone}` }, picture, html("p", {}, ...prose(text)), ...actions);
}

/** Stands in for content that there is none of. @param {string} title @param {string} text @param {Child[]} actions */
export function placeholder(title, text, ...actions) {
  return html("div", { class: "placeholder" }, html("h3", {}, title), html("p", {}, ...prose(text)), ...actions);
}

/** @param {string} text @param {string} [tone] */
export const badge = (text, tone = "") => html("span", { class: `badge ${tone}` }, text);

/** @param {string} status Of a run. */
export function statusBadge(status) {
  const tone = { succeeded: "good", failed: "error", running: "active", stopping: "active" }[status];
  return badge(status, tone ?? "warning");
}

/** Numbers go to the right. @param {string[]} headings @param {(Child | number)[][]} rows */
export function table(headings, rows) {
  const side = (/** @type {number} */ column) => ({ class: typeof rows[0]?.[column] === "number" && "number" });
  const cell = (/** @type {Child | number} */ value, /** @type {number} */ column) =>
    html("td", side(column), typeof value === "number" ? count(value) : value);
  const head = html("tr", {}, ...headings.map((heading, column) => html("th", side(column), heading)));
  const body = rows.map((row) => html("tr", {}, ...row.map(cell)));
  return html("div", { class: "table" }, html("table", {}, html("thead", {}, head), html("tbody", {}, ...body)));
}

/** Makes a group one stop for the Tab key, within which the arrow keys move.
 * @param {string} label @param {string[]} names @param {(name: string) => void} choose */
export function tabList(label, names, choose) {
  const tabs = names.map((name) => html("button", { role: "tab", onclick: () => choose(name) }, name));
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const at = tabs.findIndex((tab) => tab === event.target);
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: -1 }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    tabs.at(next % tabs.length)?.focus();
    tabs.at(next % tabs.length)?.click();
  };
  const mark = (/** @type {string} */ chosen) =>
    tabs.forEach((tab, index) => {
      tab.ariaSelected = String(names[index] === chosen);
      tab.tabIndex = names[index] === chosen ? 0 : -1;
    });
  return { element: html("div", { role: "tablist", "aria-label": label, onkeydown }, ...tabs), tabs, mark };
}

/** @param {number} number */
export const count = (number) => number.toLocaleString("en-US");

/** Such as 1.2M. @param {number} number */
export const roughly = (number) =>
  number.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} seconds */
export function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes === 0) return `${Number(seconds.toFixed(seconds < 10 ? 2 : 0))} s`;
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
