// Giving one picture its right label.
import { ask, nameInput, showProblem } from "./dialogs.js";
import { button, el, tag } from "./dom.js";
import { ANOMALY, examplesOf, thumbnail } from "./examples.js";
import { Refusal, request } from "./server.js";

/** The label that it was given, if any. The picture may have moved since `name` was its file. */
export async function askLabel(model, name, offered = []) {
  const examples = examplesOf(model), other = nameInput({ placeholder: "Another class", ariaLabel: "Another class" });
  await examples.load();
  const { file, label: from } = examples.find(name) ?? {};
  if (!file) throw new Refusal("That picture has been moved or deleted. Look for it under Label.");
  const label = await ask("What is this?", answer => [
    el(".tile.large", {}, thumbnail(model, file)),
    el(".row", {}, [...new Set([...examples.classes, ...offered, ...examples.good() ? [ANOMALY] : []])].map(label => button(tag(label), () => answer(label)))),
    other,
  ], { text: "Label", value: () => other.value.trim() });
  if (label) await examples.label([[file, label]], from);
  return label;
}

/** A live region or an event. The picture is kept first, as the scene moves on; if not labelled, it waits under Label. */
export const markWrong = what =>
  request("api/wrong", what).then(({ model, file }) => askLabel(model, file)).catch(showProblem);

/** A false alarm joins the good parts. Whether it did. */
export const markGood = what => request("api/wrong", what).then(async ({ model, file }) => {
  const examples = examplesOf(model);
  await examples.load();
  return examples.good() ? examples.label([[file, examples.good()]], null).then(() => true) : askLabel(model, file);
}).catch(showProblem);
