// A task's change, with review comments at their lines.

import { act } from "./api.js";
import { button, composer, make } from "./dom.js";

/**
 * @typedef {import("./api.js").FileDiff} FileDiff
 * @typedef {import("./api.js").Remark} Remark
 */

/** Drawn at a time, of lines and of files. */
const LINES = 1500;
const FILES = 200;
/** @type {Record<string, string>} */
const SIGNS = { "+": "added", "-": "removed", "@": "hunk" };

/**
 * @param {number} id
 * @param {import("./api.js").Review} review
 */
export function drawDiff(id, { files, comments }) {
  const byLine = Map.groupBy(comments, (comment) => `${comment.end_line}:${comment.path}`);
  const isInPlace = new Set(
    files
      .filter((file) => comments.some((comment) => comment.path === file.path))
      .flatMap((file) => file.lines.slice(0, LINES).flatMap((line) => commentsAt(byLine, file, line))),
  );
  const open = comments.filter((comment) => comment.status === "open").length;
  const send = () => act({ action: "send_comments", id });
  const element = make(
    "div",
    "diff",
    open > 0 && make("div", "actions", button(`Send ${open} open comment${open > 1 ? "s" : ""} to the agent`, send)),
    ...comments.filter((comment) => !isInPlace.has(comment)).map((comment) => drawComment(comment, true)),
  );
  let room = LINES;
  inParts(element, files, FILES, "files", (file) => {
    const isOpen = room > 0;
    room -= file.lines.length;
    return [drawFile(id, file, byLine, isOpen)];
  });
  return element;
}

/**
 * @param {Map<string, Remark[]>} byLine
 * @param {FileDiff} file
 * @param {FileDiff["lines"][number]} line
 */
function commentsAt(byLine, file, [sign, number]) {
  return sign === "+" || sign === " " ? (byLine.get(`${number}:${file.path}`) ?? []) : [];
}

/**
 * @template Item
 * @param {HTMLElement} parent
 * @param {Item[]} items
 * @param {number} size
 * @param {string} noun
 * @param {(item: Item) => HTMLElement[]} draw
 */
function inParts(parent, items, size, noun, draw) {
  parent.append(...items.slice(0, size).flatMap(draw));
  if (items.length <= size) return;
  const more = button(`${items.length - size} more ${noun}`, () => {
    more.remove();
    inParts(parent, items.slice(size), size, noun, draw);
  });
  parent.append(more);
}

/**
 * @param {number} id
 * @param {FileDiff} file
 * @param {Map<string, Remark[]>} byLine
 * @param {boolean} isOpen
 */
function drawFile(id, file, byLine, isOpen) {
  const size = [make("span", "good", `+${file.added}`), make("span", "bad", `−${file.removed}`)];
  const element = make("details", "file", make("summary", "", make("b", "", file.name), ...size));
  const draw = () => {
    element.append(...file.notes.map((note) => make("div", "line hunk", make("span", ""), make("code", "", note))));
    inParts(element, file.lines, LINES, "lines", (line) => [
      drawLine(id, file.path, line),
      ...commentsAt(byLine, file, line).map((comment) => drawComment(comment, false)),
    ]);
  };
  element.open = isOpen;
  if (isOpen) draw();
  else element.addEventListener("toggle", draw, { once: true });
  return element;
}

/**
 * @param {number} id
 * @param {string} path
 * @param {FileDiff["lines"][number]} line
 */
function drawLine(id, path, [sign, number, text]) {
  const isNew = sign === "+" || sign === " ";
  const write = () => {
    /** @param {string} text */
    const send = (text) => act({ action: "comment", id, path, line: number, text });
    const cancel = async () => {
      box.remove();
      return true;
    };
    const box = composer(`Comment on line ${number}`, ["Comment", send], ["Cancel", cancel]);
    element.after(box);
    box.querySelector("textarea")?.focus();
  };
  const gutter =
    isNew && text.trim()
      ? Object.assign(button(`${number}`, write), { ariaLabel: `Comment on line ${number}`, title: "Comment" })
      : make("span", "", isNew ? `${number}` : "");
  const element = make("div", `line ${SIGNS[sign] ?? ""}`, gutter, make("code", "", text));
  return element;
}

/**
 * @param {Remark} comment
 * @param {boolean} standsAlone
 */
function drawComment({ id, status, kind, path, end_line, quote, body, replies }, standsAlone) {
  /**
   * @param {string} label
   * @param {string | null} status
   * @returns {[string, (text: string) => Promise<boolean>]}
   */
  const choice = (label, status) => [
    label,
    (text) => act({ action: "answer_comment", comment: id, status, text: text.trim() || null }),
  ];
  const verdicts =
    status === "open" ? [choice("Addressed", "addressed"), choice("Dismiss", "dismissed")] : [choice("Reopen", "open")];
  return make(
    "article",
    `comment ${status}`,
    make("span", `pill ${status === "open" ? "warn" : "dim"}`, status === "open" ? kind : status),
    standsAlone && make("span", "dim", ` ${path}${end_line ? `:${end_line}` : ", on text that has gone"}`),
    standsAlone && make("pre", "", quote),
    make("p", "", body),
    ...replies.map((reply) => make("p", "", make("b", "", `${reply.author}: `), reply.text ?? reply.status)),
    composer("Reply", choice("Reply", null), ...verdicts),
  );
}
