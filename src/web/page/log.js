// A window on a task's log, of bounded size: it follows the end, or moves a page at a time.

import { explain, get } from "./api.js";
import { button, make, notice, toned } from "./dom.js";

/** @typedef {import("./api.js").Page} Page */

const MOST_CHARACTERS = 300_000;
const RECONNECT_MS = 3000;

export class Log {
  /** @type {{ first: number, last: number, size: number, element: HTMLElement }[]} */
  #pages = [];
  /** @type {EventSource | undefined} */
  #stream;
  #id;
  #text = make("pre", "");
  #draft = make("pre", "draft");
  #earlier = button("Show earlier", () => this.#turn("before"), "quiet");
  #later = button("Show later", () => this.#turn("after"), "quiet");
  #latest = button("Follow the end", () => this.#restart(), "quiet");
  #onward = make("div", "", this.#later, this.#latest);
  element = make("div", "log", this.#earlier, this.#text, this.#draft, this.#onward);

  /** @param {number} id */
  constructor(id) {
    this.#id = id;
    this.#earlier.hidden = this.#onward.hidden = true;
    Object.assign(this.element, { tabIndex: 0, role: "log", ariaLive: "off" });
  }

  /** Goes on from the last entry that it has. */
  follow() {
    if (this.#stream || !this.#onward.hidden) return;
    const last = this.#pages.at(-1)?.last;
    const stream = new EventSource(`/api/tasks/${this.#id}/stream${last === undefined ? "" : `?after=${last}`}`);
    this.#stream = stream;
    stream.addEventListener("log", (event) =>
      this.#keepingTheEnd((atEnd) => this.#arrive(JSON.parse(event.data), atEnd)),
    );
    stream.addEventListener("draft", (event) =>
      this.#keepingTheEnd(() => this.#draft.replaceChildren(JSON.parse(event.data))),
    );
    // The browser reconnects by itself, except after a refusal, such as a proxy's while the server is away.
    stream.addEventListener("error", () => {
      if (stream.readyState !== EventSource.CLOSED) return;
      setTimeout(() => {
        if (this.#stream !== stream) return;
        this.rest();
        this.follow();
      }, RECONNECT_MS);
    });
  }

  rest() {
    this.#stream?.close();
    this.#stream = undefined;
    this.#draft.replaceChildren();
  }

  #restart() {
    this.rest();
    this.#pages = [];
    this.#text.replaceChildren();
    this.#onward.hidden = true;
    this.follow();
  }

  /** @param {(atEnd: boolean) => void} change */
  #keepingTheEnd(change) {
    const { scrollHeight, scrollTop, clientHeight } = this.element;
    const atEnd = scrollHeight - scrollTop - clientHeight < 40;
    change(atEnd);
    if (atEnd) this.element.scrollTop = this.element.scrollHeight;
  }

  /**
   * @param {Page} page
   * @param {boolean} atEnd
   */
  #arrive(page, atEnd) {
    // What is being read stays, and a long backlog is skipped, not drawn.
    if (!atEnd && this.#size() > MOST_CHARACTERS) return this.#leaveTheEnd();
    const behindByPages = (page.length - page.last) / Math.max(1, page.last - page.first + 1);
    if (atEnd && behindByPages > 8) return this.#restart();
    this.#add(page, "after");
  }

  #leaveTheEnd() {
    this.rest();
    this.#onward.hidden = false;
  }

  #size() {
    return this.#pages.reduce((sum, page) => sum + page.size, 0);
  }

  /**
   * @param {Page} page
   * @param {"before" | "after"} side
   */
  #add({ first, last, text }, side) {
    const size = text.reduce((sum, [, words]) => sum + words.length, 100);
    const page = { first, last, size, element: make("span", "", ...toned(text)) };
    if (side === "after") {
      this.#pages.push(page);
      this.#text.append(page.element);
    } else {
      const below = this.element.scrollHeight - this.element.scrollTop;
      this.#pages.unshift(page);
      this.#text.prepend(page.element);
      this.element.scrollTop = this.element.scrollHeight - below;
    }
    while (this.#pages.length > 2 && this.#size() > MOST_CHARACTERS + size) {
      (side === "after" ? this.#pages.shift() : this.#pages.pop())?.element.remove();
      if (side === "before") this.#leaveTheEnd();
    }
    this.#earlier.hidden = (this.#pages[0]?.first ?? 1) <= 1;
  }

  /** @param {"before" | "after"} side */
  async #turn(side) {
    const edge = () => (side === "before" ? this.#pages[0]?.first : this.#pages.at(-1)?.last);
    const asked = edge();
    try {
      /** @type {Page} */
      const page = await get(`tasks/${this.#id}/log?${side}=${asked}`);
      if (edge() !== asked) return;
      this.#add(page, side);
      if (side === "after" && page.last >= page.length) this.#onward.hidden = true;
      this.follow();
    } catch (error) {
      notice(explain(error), "bad");
    }
  }
}
