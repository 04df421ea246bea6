// Records a second, over the time of a run.

/** @import {Run} from "./types.js" */
import { html, svg } from "./dom.js";
import { duration, roughly } from "./widgets.js";

const [WIDTH, HEIGHT] = [600, 150];
/** Records move batch by batch, so a rate is taken over several samples. */
const SAMPLES_IN_A_RATE = 10;

/** Rounds up to the next of 1, 2, 4, 6, 8, 10, 20 and so on. @param {number} number */
function roundUp(number) {
  const unit = 10 ** Math.floor(Math.log10(number));
  return unit * ([1, 2, 4, 6, 8].find((step) => unit * step >= number) ?? 10);
}

/** A commit counts as delivered all at once. This spreads it over the time that it took to make.
 * @param {number[][]} samples */
function spreadCommits(samples) {
  const spread = samples.map((sample) => [...sample]);
  let last = 0;
  samples.forEach(([end, , delivered], index) => {
    const [, read, earlier] = samples[last];
    if (delivered === earlier) return;
    // A run under --follow may have been idle until it read more.
    const woke = samples.slice(last, index + 1).findIndex((sample) => sample[1] > read);
    const first = last + Math.max(0, woke - 1);
    const [start] = samples[first];
    for (const sample of spread.slice(first, index)) {
      sample[2] = earlier + ((delivered - earlier) * (sample[0] - start)) / (end - start);
    }
    last = index;
  });
  return spread;
}

/** @param {Run} run */
export function chart({ samples }) {
  const all = spreadCommits([[0, 0, 0], ...samples]);
  const end = all[all.length - 1][0];
  const series = ["read", "delivered"].map((name, column) => {
    const rates = all.slice(1).map((sample, index) => {
      const earlier = all[Math.max(0, index + 1 - SAMPLES_IN_A_RATE)];
      return [sample[0], Math.max(0, sample[column + 1] - earlier[column + 1]) / (sample[0] - earlier[0])];
    });
    return { name, rates: [[0, rates[0]?.[1] ?? 0], ...rates] };
  });
  const top = roundUp(Math.max(2, ...series.flatMap(({ rates }) => rates.map(([, rate]) => rate))));
  const lines = series.map(({ name, rates }) => {
    const points = rates.map(([time, rate]) => `${(time / (end || 1)) * WIDTH},${HEIGHT * (1 - rate / top)}`).join(" ");
    const area = svg("polygon", { points: `0,${HEIGHT} ${points} ${WIDTH},${HEIGHT}` });
    return svg("g", { class: name }, area, svg("polyline", { points }));
  });
  const grid = svg("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") });
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img" };
  const axis = (/** @type {string} */ name, /** @type {string[]} */ labels) =>
    html("div", { class: name }, ...labels.map((label) => html("span", {}, label)));
  const legend = series.map(({ name }) => html("span", { class: name }, name));
  return html(
    "figure",
    { class: "chart" },
    html("figcaption", {}, html("h3", {}, "Records a second"), ...legend),
    axis("rates", [top, top / 2, 0].map(roughly)),
    svg("svg", { ...frame, "aria-label": "Throughput over the run" }, grid, ...lines),
    axis("times", [0, end / 2, end].map(duration)),
  );
}
