// Photos from the user's own device, and what went wrong with any of them.
import { askIfSure, inWords } from "./dialogs.js";
import { counted } from "./dom.js";
import { address, Conflict, Refusal, request } from "./server.js";

const MOST_MB = 30;

/** Gives a sentence for each file that was not added. */
export async function upload(examples, label, files, onProgress) {
  const problems = [], elsewhere = new Map();
  for (const [at, file] of files.entries()) {
    onProgress(`Uploading ${at + 1} of ${files.length}…`);
    try {
      if (file.size > MOST_MB << 20) throw new Refusal(`It is over the limit of ${MOST_MB} MB.`);
      await request(address("api/upload", { model: examples.model, ...label && { label }, name: file.name }), file);
    } catch (error) {
      if (error instanceof Conflict) elsewhere.set(file.name, JSON.parse(error.message));
      else problems.push(error.message.includes(file.name) ? error.message : `${file.name}: ${inWords(error)}`);
    }
  }
  onProgress("");
  await examples.load();
  if (elsewhere.size) await offerToMove(examples, label, elsewhere);
  return problems;
}

async function offerToMove(examples, label, elsewhere) {
  const listed = [...elsewhere].slice(0, 5).map(([name, found]) => `${name} is in "${found.label}"`).join(", ");
  const question = `Move ${counted(elsewhere.size, "picture")} to "${label}"?`;
  if (!await askIfSure(question, `A picture has only one class, and ${listed}${elsewhere.size > 5 ? ", and so on" : ""}.`, "Move")) return;
  for (const from of new Set([...elsewhere.values()].map(each => each.label))) {
    await examples.label([...elsewhere.values()].filter(each => each.label === from).map(each => [each.file, label]), from);
  }
}
