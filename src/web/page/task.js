// The open task: how it stands, what can be done about it, its change and its log.

import { act, explain, get, Refusal } from "./api.js";
import { drawDiff } from "./diff.js";
import { button, composer, fill, make, toned } from "./dom.js";
import { Log } from "./log.js";

/**
 * @typedef {import("./api.js").Detail} Detail
 * @typedef {import("./api.js").Review} Review
 */

const PRIORITIES = ["critical", "high", "normal", "low"];

export class OpenTask {
  /** @type {Detail | undefined} */
  #task;
  /** @type {Review | undefined} */
  #review;
  #reviewedAs = "";
  #diffShown = "";
  #tab = "";
  #isClosed = false;
  #log;
  #head = make("div", "head");
  #actions = make("div", "actions");
  #asking = make("div", "asking");
  #tabs = make("nav", "tabs");
  #changes = make("div", "pane");
  #prompt = make("pre", "pane prompt");
  #reply;

  /**
   * @param {HTMLElement} parent
   * @param {number} id
   */
  constructor(parent, id) {
    this.id = id;
    this.#log = new Log(id);
    this.#reply = composer("Reply, or steer it", ["Send", (text) => act({ action: "reply", id, text })]);
    this.#reply.hidden = true;
    const top = make("div", "top", this.#head, this.#actions, this.#asking);
    parent.replaceChildren(top, this.#tabs, this.#changes, this.#log.element, this.#prompt, this.#reply);
  }

  close() {
    this.#isClosed = true;
    this.#log.rest();
  }

  /** @param {string} epoch Differs whenever something has happened that may bear on its review. */
  async refresh(epoch) {
    try {
      /** @type {Detail} */
      const task = await get(`tasks/${this.id}`);
      const isStill = task.lane !== "running" && task.lane !== "queued";
      const key = [isStill && epoch, isStill && task.seen, task.commit, task.review].join();
      if (key !== this.#reviewedAs) {
        this.#review = await get(`tasks/${this.id}/review`).catch(unreadable);
        this.#reviewedAs = key;
      }
      this.#task = task;
      this.#draw();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.#log.rest();
      fill(this.#head, backLink(), make("p", "bad", error.message));
      fill(this.#actions);
    }
  }

  #draw() {
    const [task, review] = [this.#task, this.#review];
    if (!task || !review || this.#isClosed) return;
    const { check, files } = review;
    fill(
      this.#head,
      backLink(),
      make(
        "h2",
        "",
        make("span", "dim", `${task.id}`),
        make("span", "title", task.title),
        ...toned(task.standing, "pill"),
      ),
      make(
        "dl",
        "",
        ...task.facts.map(([name, value]) => make("div", "", make("dt", "", name), make("dd", "", value))),
      ),
      task.question
        ? make("pre", "question", task.question.text)
        : task.reason && make("p", task.lane === "failed" ? "bad" : "warn", task.reason),
      task.ended_at && task.result && make("p", "result", task.result),
      ...review.warnings.map((warning) => make("p", "warning", warning)),
      task.ended_at && check && drawCheck(check),
    );
    fill(this.#actions, ...task.actions.map((action) => this.#control(action, task, review)));
    this.#reply.hidden = !task.actions.includes("reply");

    const shown = JSON.stringify([files, review.comments]);
    if (shown !== this.#diffShown) this.#changes.replaceChildren(drawDiff(this.id, review));
    this.#diffShown = shown;
    fill(this.#prompt, task.prompt);
    this.#tab ||= files.length > 0 && task.state === "completed" ? "changes" : "log";
    this.#drawTabs(files.length);
  }

  /** @param {number} files */
  #drawTabs(files) {
    /** @type {[name: string, label: string, pane: HTMLElement][]} */
    const tabs = [
      ["changes", `Changes ${files}`, this.#changes],
      ["log", "Log", this.#log.element],
      ["prompt", this.#task?.kind === "shell" ? "Command" : "Prompt", this.#prompt],
    ];
    const buttons = tabs.map(([name, label, pane]) => {
      pane.hidden = name !== this.#tab;
      const choose = () => {
        this.#tab = name;
        this.#draw();
      };
      return Object.assign(button(label, choose), {
        ariaPressed: `${!pane.hidden}`,
        hidden: name === "changes" && !files,
      });
    });
    fill(this.#tabs, ...buttons);
    if (this.#tab === "log" && !document.hidden) this.#log.follow();
    else this.#log.rest();
  }

  /**
   * @param {string} action
   * @param {Detail} task
   * @param {Review} review
   */
  #control(action, task, { needs_fix: fix, target }) {
    const { id } = this;
    const judge = (more = {}) => act({ action, id, seen: this.#task?.seen, ...more });
    const plain = () => act({ action, id });
    switch (action) {
      case "approve":
        return button("Approve", judge, "primary");
      case "deny":
        return button("Deny…", () => this.#askWhy(action, "Deny", "Why not? The model reads this"));
      case "accept":
        return fix
          ? button("Accept, or queue a fix", () => judge({ fix }))
          : button(target ? `Accept into ${target}` : "Accept", judge, "primary");
      case "reject":
        return button("Reject…", () => this.#askWhy(action, "Reject", "Why? It is kept with the decision"));
      case "retry":
        return button("Retry", plain);
      case "dismiss":
        return button("Dismiss", plain);
      case "stop":
        return button("Stop", plain, "danger");
      case "prioritise": {
        const options = PRIORITIES.map(
          (name) => new Option(`${name} priority`, name, name === task.priority, name === task.priority),
        );
        const select = Object.assign(make("select", "", ...options), { ariaLabel: "Priority" });
        select.addEventListener("change", () => act({ action, id, priority: select.value }));
        return select;
      }
      default:
        return null;
    }
  }

  /**
   * @param {string} action
   * @param {string} label
   * @param {string} question
   */
  #askWhy(action, label, question) {
    const seen = this.#task?.seen;
    const close = async () => {
      this.#asking.replaceChildren();
      return true;
    };
    /** @param {string} why */
    const send = async (why) => (await act({ action, id: this.id, seen, why })) && close();
    this.#asking.replaceChildren(composer(question, [label, send], ["Cancel", close]));
    this.#asking.querySelector("textarea")?.focus();
  }
}

function backLink() {
  return Object.assign(make("a", "back", "‹ All tasks"), { href: "#" });
}

/** @param {NonNullable<Review["check"]>} check */
function drawCheck({ step, command, passed, output }) {
  const verdict = make("b", passed ? "good" : "bad", `${step} ${passed ? "passed" : "failed"} `);
  return make(
    "p",
    "check",
    verdict,
    make("code", "", command),
    make(
      "code",
      "dim",
      output
        .split("\n")
        .slice(passed ? -1 : -6)
        .join("\n"),
    ),
  );
}

/**
 * A repository that has gone must not hide its task.
 * @param {unknown} error
 * @returns {Review}
 */
function unreadable(error) {
  if (!(error instanceof Refusal)) throw error;
  return { target: null, warnings: [explain(error)], needs_fix: false, files: [], comments: [], check: null };
}
