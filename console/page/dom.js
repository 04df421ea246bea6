// Builds the page. Text only ever becomes a text node, so no value can become markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Properties */

/** @template {Element} T @param {T} element @param {Properties} properties @param {Child[]} children */
function assemble(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (name.startsWith("aria-") && typeof value === "boolean") element.setAttribute(name, String(value));
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
const present = (children) => children.flatMap((child) => (child ? [child] : []));

/** @template {keyof HTMLElementTagNameMap} K @param {K} tag @param {Properties} properties @param {Child[]} children */
export function html(tag, properties = {}, ...children) {
  return assemble(document.createElement(tag), properties, children);
}

/** @template {keyof SVGElementTagNameMap} K @param {K} tag @param {Properties} properties @param {Child[]} children */
export function svg(tag, properties = {}, ...children) {
  return assemble(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);
}

/** @param {Element} container @param {string | undefined} key An element's `data-key`. */
function focusOn(container, key) {
  const found = [...container.querySelectorAll("[data-key]")].find((it) => it.getAttribute("data-key") === key);
  if (found instanceof HTMLElement) found.focus();
  return Boolean(found);
}

/** Replaces the content. The focus stays on the element with the same `data-key`, or else in the container.
 * @param {HTMLElement} container @param {Child[]} children */
export function fill(container, ...children) {
  const focused = container.contains(document.activeElement) ? document.activeElement : null;
  container.replaceChildren(...present(children));
  if (focused && !focusOn(container, focused.getAttribute("data-key") ?? undefined)) container.focus();
}
