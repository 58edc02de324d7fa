// Step two: get pictures, select several, and give them a label with one key or tap.
import { askIfSure, askName, nameInput, showProblem } from "./dialogs.js";
import { button, counted, el, fill, form, onChange, tag } from "./dom.js";
import { examplesOf } from "./examples.js";
import { grid } from "./grid.js";
import { address, Refusal, request } from "./server.js";

const MAX_UPLOAD_MB = 30, KEPT_DAYS = 30;

export function label(root, signal, model) {
  const examples = examplesOf(model), pictures = grid(model, showBar), { selected } = pictures;
  const groups = el(".row"), tools = el(".row"), note = el("p.quiet", { role: "status" }), empty = el("section.card.empty");
  const count = el("span"), classes = el(".row");
  let shown = null, guesses = {}, work = Promise.resolve(), isCollecting = false;

  /** One step after another, as each builds on where the last one left the files. */
  const step = action => work = work.then(action).catch(async error => {
    showProblem(error);
    await examples.load().catch(() => {});
  }).then(() => render());

  function give(label) {
    const files = [...selected], from = shown;
    selected.clear();
    if (files.length) step(() => examples.label(files.map(file => [file, label]), from));
  }
  const acceptable = () => (selected.size ? [...selected] : examples.of(null))
    // A class that was renamed since the last lesson must not come back.
    .filter(file => shown === null && guesses[file]?.unknown === false && examples.classes.includes(guesses[file].label));

  function accept(click) {
    const labels = acceptable().map(file => [file, guesses[file].label]);
    if (click.detail > 1) return;  // or a double click would take the selection, and then all the rest
    acceptButton.hidden = true;
    step(() => examples.label(labels, null));
  }
  const undo = () => step(async () => examples.undoable.length && (await examples.undo(), guess()));
  const guess = () => void request(address("api/guesses", { model })).then(found => { guesses = found; render(); }, () => {});

  async function collect() {
    [isCollecting, note.textContent] = [true, ""];
    render();
    const picked = await request("api/collect", { model }).catch(showProblem);
    if (picked?.length < 20) {
      note.textContent = `${picked.length ? `Only ${counted(picked.length, "picture")} looked` : "Nothing looks"} new. Let the scene change, say by opening the door, and try again.`;
    }
    await step(async () => { [isCollecting, shown] = [false, null]; await examples.load(); guess(); });
  }

  async function upload(files) {
    const query = { model, ...shown && { label: shown } };
    for (const [at, file] of files.entries()) {
      note.textContent = `Uploading ${at + 1} of ${files.length}…`;
      if (file.size > MAX_UPLOAD_MB << 20) showProblem(new Refusal(`${file.name} is over the limit of ${MAX_UPLOAD_MB} MB.`));
      else await request(address("api/upload", { ...query, name: file.name }), file).catch(showProblem);
    }
    note.textContent = "";
    step(async () => { await examples.load(); guess(); });
  }

  async function rename() {
    const from = shown, to = await askName("Rename or merge", "Give it another class's name to merge the two.", from, "Rename");
    if (to && to !== from) step(async () => { await examples.label(examples.of(from).map(file => [file, to]), from); shown = examples.classNamed(to); });
  }
  async function deleteForGood() {
    const files = [...selected];
    if (await askIfSure(`Delete ${counted(files.length, "picture")}?`, "This cannot be undone.", "Delete")) step(() => examples.delete(files));
  }

  const chooser = el("input", { type: "file", accept: "image/*,.heic,.heif", multiple: true, hidden: true });
  chooser.onchange = () => { upload([...chooser.files]); chooser.value = ""; };
  const newClass = nameInput({ placeholder: "New class", ariaLabel: "New class" }), addClass = el("button", {}, "Label");
  const all = button("", () => pictures.selectAll(!selected.size)), discard = button("Discard", () => give(false));
  const putBack = button("Put back", () => give(null)), forGood = button("Delete for good", deleteForGood);
  const undoButton = button("Undo", undo), acceptButton = button("", accept, ".primary");
  const bar = el(".bar", {}, el(".row", {}, count, all, acceptButton, discard, putBack, forGood, undoButton), el(".row.classes", {}, classes,
    form(() => { give(newClass.value.trim()); newClass.value = ""; newClass.blur(); }, newClass, addClass)));

  const showClasses = onChange((labels, disabled) => fill(classes, labels.map((label, at) =>
    el("button", { type: "button", disabled, onclick: () => give(label) }, at < 9 && el("kbd", {}, at + 1), tag(label)))));

  function showBar() {
    const guessed = acceptable().length;
    count.textContent = selected.size ? `${selected.size.toLocaleString("en")} selected` : "Select pictures to label";
    all.textContent = selected.size ? "None" : "All";
    Object.assign(acceptButton, { hidden: !guessed, textContent: `Accept ${guessed} ${guessed === 1 ? "guess" : "guesses"}` });
    newClass.disabled = addClass.disabled = discard.disabled = putBack.disabled = forGood.disabled = !selected.size;
    discard.hidden = shown === false;
    putBack.hidden = forGood.hidden = shown !== false;
    undoButton.disabled = !examples.undoable.length;
    bar.hidden = !examples.of(shown).length && !examples.undoable.length;
    showClasses(examples.classes, !selected.size);
  }

  function render(fromTheTop) {
    if (!examples.of(shown).length) shown = null;
    const files = [...examples.of(shown)], isDone = !files.length && examples.classes.length > 0;
    if (shown === null) files.sort((a, b) => (guesses[a]?.label ?? "").localeCompare(guesses[b]?.label ?? ""));
    fill(groups, [null, ...examples.classes, ...examples.of(false).length ? [false] : []].map(label => el("button", {
      type: "button", ariaPressed: label === shown, onclick: () => { shown = label; render(true); },
    }, label ? tag(label) : label === null ? "To label" : "Discarded", ` ${examples.of(label).length.toLocaleString("en")}`)));
    fill(tools,
      Object.assign(button(isCollecting ? "Picking…" : "Get pictures from the camera", collect, files.length || isDone ? "" : ".primary"), { disabled: isCollecting }),
      shown === false
        ? el("span.quiet", {}, `Discarded pictures are kept for ${KEPT_DAYS} days.`)
        : button(shown ? "Upload to this class" : "Upload photos", () => chooser.click()),
      shown && button("Rename or merge", rename));
    empty.hidden = files.length > 0;
    fill(empty, isDone
      ? [el("h2", {}, "Every picture has a label"), el("a.next", { href: "#teach" }, "Next: teach")]
      : [el("h2", {}, "No pictures yet"), el("p.quiet", {}, "Show the camera each state that it should know. gearshift picks the 20 pictures most worth a label.")]);
    pictures.update(files, shown === null ? guesses : {}, fromTheTop);
  }

  addEventListener("keydown", event => {
    if (event.target.closest("input, select, dialog")) return;
    const held = event.ctrlKey || event.metaKey, label = examples.classes[event.key - 1];
    const action = held
      ? { z: undo, a: () => pictures.selectAll(true) }[event.key]
      : label ? () => give(label) : { Delete: () => give(false), Escape: () => pictures.selectAll(false) }[event.key];
    if (action) { event.preventDefault(); action(); }
  }, { signal });

  root.append(el(".stack", {}, el(".title", {}, groups, tools), note, empty, pictures, bar, chooser));
  step(async () => { await examples.load(); guess(); });
}
