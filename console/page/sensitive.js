// The Sensitive tab: where each sensitive field goes, and which rule masks it.

/** @import {Journey} from "./types.js" */
import { html } from "./dom.js";
import { icon } from "./icons.js";
import { whyNoPreview } from "./preview.js";
import { currentPreview, isProduction, state, update } from "./state.js";
import { badge, button, notice, placeholder } from "./widgets.js";

/** @param {Journey["arrivals"][number]} arrival */
function verdict({ location, is_masked }) {
  if (location === null) return badge("discarded");
  if (is_masked) return badge("masked", "good");
  return isProduction() ? badge("unmasked", "warning") : badge("unmasked: refused", "error");
}

/** @param {Journey} journey */
function card({ field, stages, masks, arrivals }) {
  const isFollowed = field === state.followed;
  const follow = button("Show in graph", () => update({ followed: isFollowed ? null : field }), undefined, {
    class: "button quiet",
    "aria-label": `Show ${field} in graph`,
    "aria-pressed": isFollowed,
    "data-key": field,
  });
  const rules = masks.map(({ stage, rule, method }) =>
    html("li", {}, icon("shield"), html("span", {}, html("b", {}, stage), `, ${rule}`), html("code", {}, method)),
  );
  const ends = arrivals.map((arrival) => {
    const text = html("span", { title: arrival.location }, html("b", {}, arrival.stage), ` as ${arrival.column}`);
    return html("li", {}, icon("right"), text, verdict(arrival));
  });
  const passed = `It passes ${Object.keys(stages).join(", ")}, and reaches no destination in the sample.`;
  return html(
    "section",
    { class: "card", "aria-label": field },
    html("header", {}, icon("lock"), html("h3", {}, field), follow),
    html("ul", {}, ...rules, ...ends),
    rules.length === 0 && html("p", { class: "hint" }, `No rule masks it in ${state.session.environment}.`),
    ends.length === 0 && html("p", { class: "hint" }, passed),
  );
}

export function sensitiveTab() {
  const preview = currentPreview();
  if (!preview) return [whyNoPreview()];
  const unseen = preview.stages.filter(({ is_reached, error }) => !is_reached || error).map(({ stage }) => stage);
  const none = placeholder("No sensitive field", "List them under an origin's `sensitive`, or in a `policy`.");
  return [
    unseen.length > 0 && notice("warning", `The sample did not get through \`${unseen.join("`, `")}\`.`),
    ...(preview.sensitive.length > 0 ? preview.sensitive.map(card) : [none]),
  ];
}
