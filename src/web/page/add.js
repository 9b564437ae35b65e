// The form that adds a task. What was typed stays until the task is queued.

import { explain, post } from "./api.js";
import { fill, find, notice } from "./dom.js";

const dialog = find("#add", HTMLDialogElement);
const form = find("#add form", HTMLFormElement);
const prompt = find("#add textarea", HTMLTextAreaElement);
const submit = find("#add [type=submit]", HTMLButtonElement);
const problem = find("#add-problem", HTMLElement);

/** @param {string[]} projects The first is where a task goes if it names none. */
export function offerProjects(projects) {
  find("#add [name=repo]", HTMLInputElement).placeholder = projects[0] ?? "";
  fill(find("#projects", HTMLElement), ...projects.map((project) => new Option(project)));
}

export function setUpForm() {
  find("#new", HTMLElement).addEventListener("click", () => dialog.showModal());
  find("#add-cancel", HTMLElement).addEventListener("click", () => dialog.close());
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit.click();
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const fields = [...new FormData(form)].map(([name, value]) => [name, `${value}`.trim()]);
    submit.disabled = true;
    try {
      const { id, notes } = await post("tasks", Object.fromEntries(fields.filter(([, value]) => value)));
      prompt.value = problem.textContent = "";
      dialog.close();
      notice([`Task ${id} is queued.`, ...notes].join("\n"), notes.length > 0 ? "busy" : "good");
      location.hash = `task=${id}`;
    } catch (error) {
      problem.textContent = explain(error);
    } finally {
      submit.disabled = false;
    }
  });
}
