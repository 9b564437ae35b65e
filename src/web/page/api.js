// Talking to the server, and the shapes of what it says.

import { notice } from "./dom.js";

/**
 * @typedef {import("./dom.js").Line} Line
 * @typedef {{ id: number, title: string, lane: string, standing: Line, kind: string, state: string, priority: string,
 *   reason: string | null, result: string | null, cost_usd: number | null, turns: number, branch: string | null,
 *   commit?: string, review?: string, created_at: string, ended_at?: string, due_at?: string }} Row
 * @typedef {Row & { prompt: string, question: { kind: string, text: string } | null, facts: [string, string][],
 *   actions: string[], seen: number }} Detail
 * @typedef {{ supervisor: { busy: number } | null, workers: number, paused: boolean, warnings: string[],
 *   lanes: Record<string, number>, spent_today_usd: number, daily_budget_usd: number, projects: string[],
 *   schedules: { name: string, when: string, next_at: string | null, paused: string | null }[],
 *   peers: { name: string, state: string, detail: string }[] }} Board
 * @typedef {{ task: number, title: string, from: string, until: string | null, state: string }} Stint
 * @typedef {{ from: string, until: string, workers: { host: string, slot: number, stints: Stint[] }[],
 *   spending: number[] }} Timeline
 * @typedef {{ id: number, status: string, kind: string, path: string, end_line: number | null, quote: string,
 *   body: string, replies: { author: string, status: string | null, text: string | null }[] }} Remark
 * @typedef {{ path: string, name: string, added: number, removed: number, notes: string[],
 *   lines: [sign: string, number: number, text: string][] }} FileDiff
 * @typedef {{ target: string | null, warnings: string[], needs_fix: boolean, files: FileDiff[], comments: Remark[],
 *   check: { step: string, command: string, passed: boolean, output: string } | null }} Review
 * @typedef {{ first: number, last: number, length: number, text: Line }} Page
 */

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function request(path, options) {
  const response = await fetch(`/api/${path}`, options);
  if (response.ok) return response;
  const said = await response.json().catch(() => ({}));
  throw new Refusal(response.status, said.error ?? said.message ?? response.statusText);
}

/** @param {string} path */
export async function get(path) {
  return (await request(path)).json();
}

/** @param {string | null} token */
function bearer(token) {
  return { authorization: `Bearer ${token}` };
}

/**
 * @param {string} path
 * @param {object} body
 */
export async function post(path, body) {
  const headers = { ...bearer(localStorage.getItem("token")), "content-type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** Keeps the token that signing in has left in the address, if it is a real one. */
export async function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", "/");
  const tried = await request("tasks?limit=1", { headers: bearer(token) }).catch(() => null);
  if (tried) localStorage.setItem("token", token);
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Refusal ? error.message : `The server cannot be reached (${error}).`;
}

/**
 * Says what came of it, and returns whether it worked.
 * @param {{ action: string } & Record<string, unknown>} action
 */
export async function act(action) {
  const waiting = action.action.startsWith("accept") && notice("Checking the merged result…", "busy");
  try {
    notice((await post("actions", action)).message, "good");
    return true;
  } catch (error) {
    notice(explain(error), "bad");
    return false;
  } finally {
    if (waiting) waiting.remove();
    dispatchEvent(new Event("acted"));
  }
}
