// Building the page. Strings only ever become text nodes, so no markup in them can take effect.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {[tone: string, text: string][]} Line */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
function present(children) {
  return children.filter((child) => typeof child === "string" || child instanceof Node);
}

/**
 * @template {Element} Kind
 * @param {string} selector
 * @param {new () => Kind} kind
 */
export function find(selector, kind) {
  const element = document.querySelector(selector);
  if (!(element instanceof kind)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * Leaves alone what has not changed, so that a refresh takes no focus, selection or click away.
 * A handler that is kept is an old one, so it may rely only on what its element shows.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const fresh = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  for (const [place, node] of fresh.entries()) {
    const old = parent.childNodes[place];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  }
  while (parent.childNodes.length > fresh.length) parent.lastChild?.remove();
}

/**
 * It is disabled for as long as `press` works.
 * @param {string} label
 * @param {() => unknown} press
 */
export function button(label, press, className = "") {
  const element = make("button", className, label);
  element.type = "button";
  element.addEventListener("click", async (event) => {
    // The second half of a double click must not approve whatever has come next.
    if (event.detail > 1 && className === "primary") return;
    element.disabled = true;
    try {
      await press();
    } finally {
      element.disabled = false;
    }
  });
  return element;
}

/** @param {Line} line */
export function toned(line, className = "") {
  return line.map(([tone, text]) => make("span", `${className} ${tone}`, text));
}

/**
 * A text box with buttons, of which Ctrl-Enter presses the first. It is emptied only once the text was taken.
 * @param {string} placeholder
 * @param {[label: string, send: (text: string) => Promise<boolean>][]} choices
 */
export function composer(placeholder, ...choices) {
  const box = Object.assign(make("textarea", ""), { placeholder, ariaLabel: placeholder, rows: 1 });
  const buttons = choices.map(([label, send]) =>
    button(label, async () => {
      if (await send(box.value)) box.value = "";
    }),
  );
  box.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) buttons[0]?.click();
  });
  return make("div", "composer", box, ...buttons);
}

/**
 * Bad news stays until it is dismissed.
 * @param {string} text
 * @param {"good" | "bad" | "busy"} tone
 */
export function notice(text, tone) {
  const element = make("div", `notice ${tone}`, make("p", "", text));
  const close = button("×", () => element.remove(), "quiet");
  element.append(Object.assign(close, { ariaLabel: "Close" }));
  document.querySelector(".notice.good")?.remove();
  find("#notices", HTMLElement).append(element);
  if (tone === "good") setTimeout(() => element.remove(), 5000);
  return element;
}
