// The board: it is read afresh whenever the server says that something has changed.

import { offerProjects, setUpForm } from "./add.js";
import { act, explain, get, Refusal, request, takeToken } from "./api.js";
import { drawSpending, drawWorkers } from "./charts.js";
import { button, fill, find, make, toned } from "./dom.js";
import { clock, money } from "./format.js";
import { OpenTask } from "./task.js";

/**
 * @typedef {import("./api.js").Board} Board
 * @typedef {import("./api.js").Row} Row
 */

const PAGE = 50;
const SHORTEST_REST_MS = 150;
const UNSEEN_REST_MS = 30_000;
/** @type {Record<string, string>} */
const LANES = {
  needs_you: "Needs you",
  running: "Running",
  review: "To review",
  failed: "Failed",
  queued: "Queued",
  done: "Done",
};

/** @param {string} id */
const part = (id) => find(`#${id}`, HTMLElement);
const search = find("#search", HTMLInputElement);
const hours = find("#hours", HTMLSelectElement);
const isWide = matchMedia("(min-width: 60rem)");

const shown = { lane: "", offset: 0, paused: false };
/** @type {OpenTask | undefined} */
let open;
/** @type {EventSource | undefined} */
let changes;
/** Goes up with whatever may change a review without changing its task. */
let epoch = 0;
let isStale = false;
let isRefreshing = false;
let isAwaited = false;
/** @type {(value?: unknown) => void} */
let endRest = () => {};

/** One at a time, and a slow answer earns the server a longer rest. */
async function refresh() {
  isStale = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (isStale) {
    isStale = isAwaited = false;
    const began = performance.now();
    await readAndDraw().catch(showTrouble);
    const rest = Math.min(1000, Math.max(SHORTEST_REST_MS, 2 * (performance.now() - began)));
    await new Promise((wake) => {
      endRest = wake;
      setTimeout(wake, isAwaited ? 0 : rest);
    });
  }
  isRefreshing = false;
}

/** For a person, who should not sit through that rest. */
function refreshNow() {
  isAwaited = true;
  endRest();
  refresh();
}

async function readAndDraw() {
  const { lane, offset } = shown;
  const query = new URLSearchParams({
    search: search.value,
    offset: `${offset}`,
    limit: `${PAGE}`,
    ...(lane && { lane }),
  });
  const [board, timeline, listing] = await Promise.all([
    get("board"),
    get(`timeline?hours=${hours.value}`),
    request(`tasks?${query}`),
  ]);
  /** @type {Row[]} */
  const rows = await listing.json();
  if (rows.length === 0 && offset > 0) return show({ offset: Math.max(0, offset - PAGE) });
  if (!open && isWide.matches && rows[0]) location.replace(`#task=${rows[0].id}`);
  setSignedIn(true);
  drawHeader(board);
  drawWorkers(part("timeline"), timeline);
  drawSpending(part("spending"), timeline, board);
  drawLanes(board);
  drawTasks(rows, Number(listing.headers.get("x-total-count")));
  drawStanding(board);
  offerProjects(board.projects);
  listen();
  await open?.refresh(`${epoch} ${board.lanes.review}`);
}

/** A hidden tab holds no connection, since a browser allows only six. */
function listen() {
  if (document.hidden || changes?.readyState === EventSource.CLOSED) {
    changes?.close();
    changes = undefined;
  }
  if (document.hidden || changes) return;
  changes = new EventSource("/api/changes");
  changes.addEventListener("changed", refresh);
  changes.addEventListener("error", refresh);
}

/** @param {unknown} error */
function showTrouble(error) {
  const isSignedOut = error instanceof Refusal && error.status === 401;
  const words = isSignedOut ? "signed out" : error instanceof Refusal ? "in trouble" : "offline";
  fill(part("status"), make("span", "pill bad", words));
  if (isSignedOut) {
    open?.close();
    open = undefined;
    return setSignedIn(false);
  }
  find("main", HTMLElement).hidden = false;
  fill(part("warnings"), make("p", "warning", explain(error)));
}

/** @param {boolean} isSignedIn */
function setSignedIn(isSignedIn) {
  part("signed-out").hidden = isSignedIn;
  for (const element of [find("main", HTMLElement), part("new"), part("pause")]) element.hidden = !isSignedIn;
}

/** @param {Board} board */
function drawHeader({ supervisor, workers, paused, warnings, lanes }) {
  const busy = supervisor?.busy ?? 0;
  const words = busy > 0 ? `${busy}/${workers} busy` : "all quiet";
  fill(part("status"), make("span", `pill ${paused ? "warn" : busy ? "busy" : "dim"}`, paused ? "paused" : words));
  fill(part("pause"), paused ? "Resume" : "Pause");
  fill(part("warnings"), ...warnings.map((warning) => make("p", "warning", warning)));
  shown.paused = paused;
  const waiting = (lanes.needs_you ?? 0) + (lanes.review ?? 0);
  document.title = waiting > 0 ? `(${waiting}) midwatch` : "midwatch";
}

/** @param {Partial<typeof shown>} change */
function show(change) {
  Object.assign(shown, { offset: 0 }, change);
  refreshNow();
}

/** @param {Board} board */
function drawLanes({ lanes }) {
  const chips = ["", ...Object.keys(LANES).filter((lane) => lanes[lane] || lane === shown.lane)].map((lane) => {
    const chip = button(LANES[lane] ?? "All", () => show({ lane }), lane);
    if (lane) chip.append(make("b", "", (lanes[lane] ?? 0).toLocaleString()));
    return Object.assign(chip, { ariaPressed: `${lane === shown.lane}` });
  });
  fill(part("lanes"), ...chips);
  part("accept-ready").hidden = !lanes.review;
}

/** @param {Row} row */
function drawRow(row) {
  const facts = [
    row.priority !== "normal" && !row.ended_at && `${row.priority} priority`,
    row.due_at ? `at ${clock(row.due_at)}` : row.ended_at && clock(row.ended_at),
    row.turns > 0 && `${row.turns} turn${row.turns > 1 ? "s" : ""}`,
    row.cost_usd && money(row.cost_usd),
    row.reason,
  ];
  const link = make(
    "a",
    "row",
    make("span", "id", `${row.id}`),
    make("span", "title", row.title),
    ...toned(row.standing, "pill"),
    make("small", "", facts.filter(Boolean).join(" · ")),
  );
  return Object.assign(link, { href: `#task=${row.id}`, ariaCurrent: row.id === open?.id ? "true" : null });
}

/**
 * @param {Row[]} rows
 * @param {number} total
 */
function drawTasks(rows, total) {
  const { lane, offset } = shown;
  const listed = rows.flatMap((row, place) => [
    row.lane !== rows[place - 1]?.lane && make("h3", "", LANES[row.lane]),
    drawRow(row),
  ]);
  const nothing = search.value || lane ? "No task matches." : "No tasks yet. Queue some work, and sleep on it.";
  fill(part("tasks"), ...listed, total === 0 && make("p", "empty", nothing));
  fill(
    part("pager"),
    offset > 0 && button("Previous", () => show({ offset: Math.max(0, shown.offset - PAGE) })),
    total > PAGE && make("span", "dim", `${offset + 1}–${offset + rows.length} of ${total.toLocaleString()}`),
    offset + PAGE < total && button("Next", () => show({ offset: shown.offset + PAGE })),
  );
}

/** @param {Board} board */
function drawStanding({ schedules, peers }) {
  /**
   * @param {string} name
   * @param {string} detail
   * @param {string} tone
   * @param {string} state
   */
  const entry = (name, detail, tone, state) =>
    make("p", "entry", make("span", "title", name), make("span", "dim", detail), make("span", tone, state));
  fill(
    part("standing"),
    schedules.length > 0 && make("h3", "", "Schedules"),
    ...schedules.map(({ name, when, next_at, paused }) =>
      entry(name, when, paused ? "warn" : "", paused ? "paused" : next_at ? clock(next_at) : ""),
    ),
    peers.length > 0 && make("h3", "", "Peers"),
    ...peers.map(({ name, detail, state }) => entry(name, detail, state === "active" ? "good" : "dim", state)),
  );
}

function route() {
  const id = Number(new URLSearchParams(location.hash.slice(1)).get("task"));
  if (id !== open?.id) {
    open?.close();
    part("task").replaceChildren();
    open = Number.isSafeInteger(id) && id > 0 ? new OpenTask(part("task"), id) : undefined;
  }
  refreshNow();
}

function lookAgain() {
  epoch += 1;
  refreshNow();
}

await takeToken();
setUpForm();
part("pause").addEventListener("click", () => act({ action: shown.paused ? "resume" : "pause" }));
part("accept-ready").addEventListener("click", () => {
  if (confirm("Merge every task that is verified, unflagged and free of conflicts?")) act({ action: "accept_ready" });
});
search.addEventListener("input", () => show({}));
hours.addEventListener("change", refreshNow);
addEventListener("hashchange", route);
addEventListener("resize", refresh);
addEventListener("acted", lookAgain);
document.addEventListener("visibilitychange", lookAgain);
setInterval(() => changes?.readyState === EventSource.OPEN || refresh(), UNSEEN_REST_MS);
route();
