// The night by worker, and what it cost.

import { fill, make } from "./dom.js";
import { clock, DAY_MS, day, hour, money } from "./format.js";

/** @typedef {import("./api.js").Timeline} Timeline */

const MINUTE_MS = 60_000;
const TICKS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10080].map((step) => step * MINUTE_MS);

/** @param {number} share */
function percent(share) {
  return `${(100 * Math.min(1, Math.max(0, share))).toFixed(1)}%`;
}

/**
 * Round local times.
 * @param {Timeline} timeline
 * @param {number} most
 */
function axis(timeline, most) {
  const [from, until] = [Date.parse(timeline.from), Date.parse(timeline.until)];
  const step = TICKS.find((step) => (until - from) / step <= most) ?? until - from;
  const zone = new Date().getTimezoneOffset() * MINUTE_MS;
  const element = make("div", "axis");
  for (let time = Math.ceil((from - zone) / step) * step + zone; time < until; time += step) {
    const tick = make("span", "", step < DAY_MS ? hour(time) : day(time));
    tick.style.left = percent((time - from) / (until - from));
    element.append(tick);
  }
  return element;
}

/**
 * @param {HTMLElement} parent
 * @param {Timeline} timeline
 */
export function drawWorkers(parent, timeline) {
  const [from, until] = [Date.parse(timeline.from), Date.parse(timeline.until)];
  const hasOneHost = new Set(timeline.workers.map((worker) => worker.host)).size === 1;
  /** @param {import("./api.js").Stint} stint */
  const bar = (stint) => {
    const [start, end] = [Math.max(from, Date.parse(stint.from)), stint.until ? Date.parse(stint.until) : until];
    const element = make("a", `stint ${stint.state}`, make("span", "", `${stint.task} ${stint.title}`));
    element.href = `#task=${stint.task}`;
    element.title = `${stint.task} ${stint.title}\n${clock(stint.from)} to ${stint.until ? clock(end) : "now"}`;
    element.style.left = percent((start - from) / (until - from));
    element.style.width = percent((end - start) / (until - from));
    return element;
  };
  const rows = timeline.workers.flatMap(({ host, slot, stints }) => [
    make("span", "worker", `${hasOneHost ? "worker" : host} ${slot}`),
    make("div", "track", ...stints.map(bar)),
  ]);
  if (rows.length === 0) return fill(parent, make("p", "empty", "Nothing has run in this time."));
  fill(parent, ...rows, make("span", ""), axis(timeline, parent.clientWidth / 90));
}

/**
 * @param {HTMLElement} parent
 * @param {Timeline} timeline
 * @param {import("./api.js").Board} board
 */
export function drawSpending(parent, timeline, board) {
  const [from, until] = [Date.parse(timeline.from), Date.parse(timeline.until)];
  const most = Math.max(...timeline.spending);
  const total = timeline.spending.reduce((sum, cost) => sum + cost, 0);
  const bars = timeline.spending.map((cost, step, all) => {
    const bar = make("i", "");
    bar.style.height = percent(cost && cost / most);
    if (cost) bar.title = `${money(cost)} from ${clock(from + ((until - from) * step) / all.length)}`;
    return bar;
  });
  const chart = make("div", "bars", ...bars);
  Object.assign(chart, { role: "img", ariaLabel: `${money(total)} since ${clock(from)}` });
  const used = make("i", board.spent_today_usd > 0.8 * board.daily_budget_usd ? "high" : "");
  used.style.width = percent(board.spent_today_usd / (board.daily_budget_usd || 1));
  fill(
    parent,
    make(
      "p",
      "figure",
      make("b", "", money(board.spent_today_usd)),
      ` of ${money(board.daily_budget_usd)} today`,
      total > 0 && make("span", "", `${money(total)} since ${clock(from)}`),
    ),
    make("div", "meter", used),
    chart,
    axis(timeline, parent.clientWidth / 80),
  );
}
