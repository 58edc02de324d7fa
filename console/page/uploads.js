// Photos from the user's own device, and what went wrong with any of them.
import { askIfSure, inWords } from "./dialogs.js";
import { counted } from "./dom.js";
import { address, Conflict, Refusal, request } from "./server.js";

const MOST_MB = 30;

/** Gives a sentence for each file that was not added. */
export async function upload(examples, label, files, onProgress) {
  const problems = [], elsewhere = new Map();  // by the file that it already is
  const known = new Map([...examples.files].flatMap(([label, files]) => files.map(file => [file, label])));
  for (const [at, file] of files.entries()) {
    onProgress(`Uploading ${at + 1} of ${files.length}…`);
    try {
      if (file.size > MOST_MB << 20) throw new Refusal(`It is over the limit of ${MOST_MB} MB.`);
      const saved = await request(address("api/upload", { model: examples.model, ...label && { label }, name: file.name }), file);
      if (known.has(saved)) problems.push(`${file.name} is already ${known.get(saved) ? `in "${known.get(saved)}"` : "here"}.`);
      known.set(saved, label);
    } catch (error) {
      const found = error instanceof Conflict && JSON.parse(error.message);
      if (found) elsewhere.set(found.file, { ...found, name: file.name });
      else problems.push(error.message.includes(file.name) ? error.message : `${file.name}: ${inWords(error)}`);
    }
  }
  onProgress("");
  await examples.load();
  if (elsewhere.size) await offerToMove(examples, label, elsewhere);
  return problems;
}

async function offerToMove(examples, label, elsewhere) {
  const listed = [...elsewhere.values()].slice(0, 5).map(each => `${each.name} is in "${each.label}"`).join(", ");
  const question = `Move ${counted(elsewhere.size, "picture")} to "${label}"?`;
  if (!await askIfSure(question, `A picture has only one class, and ${listed}${elsewhere.size > 5 ? ", and so on" : ""}.`, "Move")) return;
  for (const from of new Set([...elsewhere.values()].map(each => each.label))) {
    await examples.label([...elsewhere.values()].filter(each => each.label === from).map(each => [each.file, label]), from);
  }
}
