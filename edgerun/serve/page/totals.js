// The chart of one line's or zone's totals, by hour or by day.

import { byId, element, request, requestJson, setText } from "./common.js";

const REFRESH_MS = 5000;
const TICKS = 4; // at most, under the bars
let choices = []; // each one's source and name
let shown = null; // the chart's data, as text
let askedAt = -Infinity;
let latest = null; // an earlier request's answer may come later

export function showTotals(sources) {
  const now = sources.flatMap((source) => source.boundaries.map(({ name }) => ({ source: source.name, name })));
  byId("totals-card").hidden = !now.length;
  if (JSON.stringify(now) !== JSON.stringify(choices)) {
    const select = byId("totals-of");
    const before = select.value;
    const option = (one) => new Option(sources.length > 1 ? `${one.source}: ${one.name}` : one.name, JSON.stringify(one));
    select.replaceChildren(...now.map(option));
    select.selectedIndex = Math.max(now.findIndex((one) => JSON.stringify(one) === before), 0);
    [choices, askedAt] = [now, -Infinity];
  }
  if (now.length && performance.now() - askedAt > REFRESH_MS) load();
}

const query = () => ({ by: byId("totals-by").value, ...choices[byId("totals-of").selectedIndex] });

async function load() {
  const asked = (latest = query());
  askedAt = performance.now();
  try {
    const totals = await requestJson("totals", asked);
    if (asked === latest && shown !== (shown = JSON.stringify(totals))) draw(totals);
  } catch (error) {
    if (asked === latest) complain(error);
  }
}

function complain(error) {
  shown = null;
  setText(byId("totals-note"), error.message);
}

function draw({ by, starts, rows }) {
  const periods = new Map(starts.map((start) => [start, { start, in: 0, out: 0 }]));
  const all = { in: 0, out: 0 };
  for (const row of rows) {
    for (const counts of [periods.get(row.start), all]) [counts.in, counts.out] = [counts.in + row.in, counts.out + row.out];
  }
  const top = roundUp(Math.max(...[...periods.values()].flatMap((one) => [one.in, one.out])));
  const tell = (when, counts) => `${when}: ${counts.in.toLocaleString()} in, ${counts.out.toLocaleString()} out`;
  const summary = tell(`Last ${starts.length} ${by}s`, all);
  const columns = [...periods.values()].map((period, index) => {
    const bars = ["in", "out"].map((direction) => {
      const bar = element("span", direction);
      bar.style.height = period[direction] ? `max(2px, ${(100 * period[direction]) / top}%)` : 0;
      return bar;
    });
    // The times are the server's, as in the CSV, wherever the browser is.
    const day = new Date(`${period.start.slice(0, 10)}T12:00`).toLocaleDateString([], { day: "numeric", month: "short" });
    const hour = by === "hour" ? period.start.slice(11, 16) : "";
    const hasTick = (starts.length - 1 - index) % Math.ceil(starts.length / TICKS) === 0;
    const column = element("li", "", ...bars, hasTick ? element("time", "", hour || day) : "");
    column.ariaLabel = tell(`${day} ${hour}`.trim(), period);
    column.onpointerenter = () => setText(byId("totals-note"), column.ariaLabel);
    return column;
  });
  byId("bars").replaceChildren(...columns);
  byId("bars").onmouseleave = () => setText(byId("totals-note"), summary);
  byId("scale").replaceChildren(...[top, top / 2, 0].map((count) => element("span", "", count.toLocaleString())));
  setText(byId("totals-note"), summary);
}

/** To a round number whose half is whole. */
function roundUp(count) {
  const step = 2 * 10 ** Math.max(Math.floor(Math.log10(count / 3)), 0);
  return Math.max(Math.ceil(count / step), 1) * step;
}

/** A plain link could not carry the token. */
async function download() {
  const asked = query();
  const href = URL.createObjectURL(await (await request("totals", { ...asked, format: "csv" })).blob());
  Object.assign(element("a"), { href, download: `totals-by-${asked.by}.csv` }).click();
  URL.revokeObjectURL(href);
}

byId("totals-of").onchange = byId("totals-by").onchange = load;
byId("totals-csv").onclick = () => download().catch(complain);
