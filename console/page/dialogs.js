// Questions and messages over the page.
import { button, el, form } from "./dom.js";
import { Refusal } from "./server.js";

const LONGEST_NAME = 80;  // characters, of which a browser counts some twice

export const inWords = error => error instanceof Refusal ? error.message : "gearshift is not answering.";

export function showProblem(error) {
  const words = inWords(error), toasts = document.querySelector("#toasts");
  [...toasts.children].find(each => each.textContent === words)?.remove();
  const toast = el("p.toast", { role: "alert", onclick: () => toast.remove() }, words);
  toasts.append(toast);
  setTimeout(() => toast.remove(), 8000);
}

/** `content(answer)` gives the form's parts. Resolves to what `answer` is given, or to null if it is cancelled. */
export function ask(title, content, submit) {
  return new Promise(done => {
    const answer = value => { done(value); dialog.close(); dialog.remove(); };
    const dialog = el("dialog", { ariaLabel: title, onclose: () => answer(null) }, form(
      () => answer(submit.value()),
      el("h2", {}, title), content(answer),
      el(".row", {}, el("button.primary", {}, submit.text), button("Cancel", () => answer(null))),
    ));
    document.body.append(dialog);
    dialog.showModal();
  });
}

export const nameInput = properties => el("input", { required: true, maxLength: 2 * LONGEST_NAME, autocomplete: "off", ...properties });

export function askName(title, hint, value, text) {
  const input = nameInput({ value, ariaLabel: "Name" });
  return ask(title, () => [el("p.quiet", {}, hint), input], { text, value: () => input.value.trim() });
}

export const askIfSure = (title, hint, text) => ask(title, () => el("p.quiet", {}, hint), { text, value: () => true });
