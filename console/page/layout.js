// Lays the stages out in rows, each below those that it reads.

/** @import {Stage} from "./wiring.js" */
import { partsOf } from "./wiring.js";

export const NODE = { width: 196, height: 46 };
const [MARGIN, COLUMN_GAP, ROW_GAP, BEND] = [20, 24, 38, 26];
/** The room that an edge takes in a row that it only passes. */
const PASSAGE_WIDTH = 140;

/** @typedef {{x: number, y: number, row: number, width: number, above: Spot[]}} Spot Its x is its middle. */
/** @typedef {{from: number, to: number, lanes: (string | null)[]}} Link */

/** One for each pair of stages, however many lanes join them. @param {Stage[]} stages */
function linksOf(stages) {
  /** @type {Link[]} */
  const links = [];
  stages.forEach(({ inputs }, to) => {
    for (const [name, lane] of inputs.map(partsOf)) {
      const from = stages.findIndex((stage) => stage.name === name);
      const known = links.find((link) => link.from === from && link.to === to);
      if (known) known.lanes.push(lane);
      else if (from >= 0) links.push({ from, to, lanes: [lane] });
    }
  });
  return links;
}

/** @param {number} count @param {Link[]} links */
function rowsOf(count, links) {
  /** @type {number[]} */
  const rows = [];
  /** @param {number} stage @returns {number} */
  const rowOf = (stage) => {
    if (rows[stage] !== undefined) return rows[stage];
    // A loop, which is an error, ends here.
    rows[stage] = -1;
    return (rows[stage] = Math.max(-1, ...links.filter(({ to }) => to === stage).map(({ from }) => rowOf(from))) + 1);
  };
  return Array.from({ length: count }, (_, stage) => rowOf(stage));
}

/** @param {number[]} numbers */
const mean = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / Math.max(1, numbers.length);

/** Puts each spot under those above it, and of two under the same, each on the side where it leads.
 * Neighbours that would overlap move as one block. @param {Spot[]} row @param {Spot[]} spots All of them. */
function spread(row, spots) {
  const lead = (/** @type {Spot} */ spot) => {
    const below = spots.filter(({ above }) => above.includes(spot));
    return mean((below.length > 0 ? below : [spot]).map(({ x }) => x));
  };
  const leads = new Map(row.map((spot) => [spot, lead(spot)]));
  row.forEach((spot) => (spot.x = mean(spot.above.map(({ x }) => x))));
  row.sort((one, other) => one.x - other.x || (leads.get(one) ?? 0) - (leads.get(other) ?? 0));
  let end = 0;
  const packed = row.map(({ width }) => (end += width + COLUMN_GAP) - width / 2);
  /** For each block, the shifts that its spots ask for. @type {number[][]} */
  const blocks = [];
  row.forEach((spot, index) => {
    let block = [spot.x - packed[index]];
    while (blocks.length > 0 && mean(blocks[blocks.length - 1]) > mean(block)) {
      block = [...(blocks.pop() ?? []), ...block];
    }
    blocks.push(block);
  });
  blocks.flatMap((block) => block.map(() => mean(block))).forEach((shift, at) => (row[at].x = packed[at] + shift));
}

/** @param {Spot[]} route @param {boolean} bendsLate So that its label can stand before it meets other edges. */
function trace(route, bendsLate) {
  let path = `M${route[0].x} ${route[0].y + NODE.height}`;
  route.slice(1).forEach((to, index) => {
    const from = route[index];
    const [top, bottom] = [from.y + NODE.height + (bendsLate ? ROW_GAP - 12 : 0), to.y - (bendsLate ? 6 : ROW_GAP - 6)];
    const middle = (top + bottom) / 2;
    path += `V${top}C${from.x} ${middle} ${to.x} ${middle} ${to.x} ${bottom}V${to.y}`;
  });
  return path;
}

/** @param {Stage[]} stages */
export function layOut(stages) {
  const links = linksOf(stages);
  /** @type {Spot[]} */
  const nodes = rowsOf(stages.length, links).map((row) => ({ x: 0, y: 0, row, width: NODE.width, above: [] }));
  const spots = [...nodes];
  const routes = links.map(({ from, to }) => {
    const route = [nodes[from]];
    for (let row = nodes[from].row + 1; row < nodes[to].row; row++) {
      route.push({ x: 0, y: 0, row, width: PASSAGE_WIDTH, above: route.slice(-1) });
    }
    spots.push(...route.slice(1));
    if (nodes[from].row < nodes[to].row) nodes[to].above.push(route[route.length - 1]);
    return [...route, nodes[to]];
  });
  const depth = Math.max(0, ...spots.map(({ row }) => row + 1));
  const rows = Array.from({ length: depth }, (_, number) => spots.filter(({ row }) => row === number));
  // Only the second pass knows where a spot leads.
  [...rows, ...rows].forEach((row) => spread(row, spots));
  let bottom = MARGIN - ROW_GAP;
  for (const row of rows) {
    const bends = row.some((spot) => spot.above.some(({ x }) => Math.abs(x - spot.x) > 1));
    row.forEach((spot) => (spot.y = bottom + ROW_GAP + (bends ? BEND : 0)));
    bottom += ROW_GAP + (bends ? BEND : 0) + NODE.height;
  }
  const left = Math.min(...spots.map(({ x, width }) => x - width / 2));
  spots.forEach((spot) => (spot.x += MARGIN - left));
  const edges = links.map((link, index) => {
    const isShared = (/** @type {"from" | "to"} */ end) => links.some((it) => it !== link && it[end] === link[end]);
    const route = routes[index];
    const [from, next] = route;
    const bendsLate = isShared("to");
    let label = { x: next.x, y: next.y - ROW_GAP / 2 - 2 };
    if (route.length > 2) label = { x: next.x, y: next.y + NODE.height / 2 };
    else if (bendsLate && isShared("from")) label = { x: (from.x + next.x) / 2, y: next.y - ROW_GAP / 2 - 3 };
    else if (bendsLate) label = { x: from.x, y: from.y + NODE.height + ROW_GAP / 2 - 2 };
    return { ...link, label, path: trace(route, bendsLate) };
  });
  const width = Math.max(0, ...spots.map(({ x, width }) => x + width / 2)) + MARGIN;
  return { nodes, edges, width, height: Math.max(0, bottom) + MARGIN };
}
