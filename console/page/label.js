// Step two: get pictures, select several, and give them a label with one key or tap.
import { askIfSure, askName, nameInput, showProblem } from "./dialogs.js";
import { button, choice, counted, el, fill, form, keyed, onChange, tag } from "./dom.js";
import { examplesOf } from "./examples.js";
import { grid } from "./grid.js";
import { address, request } from "./server.js";
import { isWatched, site } from "./site.js";
import { upload } from "./uploads.js";

const COUNTS = [20, 100, 500];

export function label(root, signal, model) {
  const examples = examplesOf(model), pictures = grid(model, showBar), { selected } = pictures;
  const groups = el(".row"), note = el("p.quiet", { role: "status" }), empty = el("section.card.empty");
  const count = el("span"), classes = el(".row"), refused = el("ul.notice.problem", { ariaLive: "assertive" });
  let shown = null, guesses = {}, work = Promise.resolve(), wanted = COUNTS[0];
  let ranks = new Map();  // of the files that have been sorted by likeness
  let files = [];  // as they are shown

  /** One step after another, as each builds on where the last one left the files. */
  const step = action => work = work.then(action).catch(async error => {
    showProblem(error);
    await examples.load().catch(() => {});
  }).then(() => render());

  function give(label) {
    const given = [...selected], from = shown;
    selected.clear();
    if (given.length) step(() => examples.label(given.map(file => [file, label]), from));
  }
  const acceptable = () => (selected.size ? [...selected] : examples.of(null))
    // A class that was renamed since the model was taught must not come back.
    .filter(file => shown === null && guesses[file]?.unknown === false && examples.files.has(guesses[file].label));

  function accept(click) {
    const labels = acceptable().map(file => [file, guesses[file].label]);
    if (click.detail > 1) return;  // or a double click would take the selection, and then all the rest
    acceptButton.hidden = true;
    step(() => examples.label(labels, null));
  }
  const undo = () => step(async () => examples.undoable.length && (await examples.undo(), guess()));
  const guess = () => void request(address("api/guesses", { model })).then(found => { guesses = found; render(); }, () => {});

  async function collect() {
    note.textContent = "";
    Object.assign(collectButton, { disabled: true, textContent: "Picking…" });
    const picked = await request("api/collect", { model, count: wanted }).catch(showProblem);
    if (picked?.length < wanted) {
      note.textContent = `${picked.length ? `Only ${counted(picked.length, "picture")} looked` : "Nothing looks"} new. Let the scene change, say by opening the door, and try again.`;
    }
    Object.assign(collectButton, { disabled: false, textContent: "Get pictures from the camera" });
    await step(async () => { shown = null; await examples.load(); guess(); });
  }

  async function takePhotos() {
    const photos = [...chooser.files], into = shown || null;
    chooser.value = "";
    fill(refused);
    await step(async () => {
      const problems = await upload(examples, into, photos, words => note.textContent = words);
      fill(refused, problems.map(words => el("li", {}, words)));
      guess();
    });
  }

  /** With pictures selected, those that look like them come first and join the selection. */
  const sortByLikeness = like => step(async () => {
    note.textContent = "Comparing the pictures…";
    const found = await request("api/alike", { model, files: examples.of(shown), like }).finally(() => note.textContent = "");
    ranks = new Map(found.files.map((file, rank) => [file, rank]));
    render(true);
    scrollTo(0, 0);
    if (!like.length) return;
    pictures.select(files.slice(0, found.alike));
    note.textContent = "The most alike come first. Look at where the selection ends, and tap any that do not belong.";
  });

  async function rename() {
    const from = shown, to = await askName("Rename or merge", "Give it another class's name to merge the two.", from, "Rename");
    if (to && to !== from) step(async () => { await examples.label(examples.of(from).map(file => [file, to]), from); shown = examples.classNamed(to); });
  }
  async function deleteForGood() {
    const doomed = [...selected];
    if (await askIfSure(`Delete ${counted(doomed.length, "picture")}?`, "This cannot be undone.", "Delete")) step(() => examples.delete(doomed));
  }

  const chooser = el("input", { type: "file", accept: "image/*,.heic,.heif", multiple: true, hidden: true, onchange: takePhotos });
  const collectButton = button("Get pictures from the camera", collect), uploadButton = button("", () => chooser.click());
  const howMany = Object.assign(choice(COUNTS.map(each => [each]), wanted, each => wanted = each), { ariaLabel: "How many pictures to get" });
  const sortButton = button("Sort by likeness", () => sortByLikeness([])), renameButton = button("Rename or merge", rename);
  const kept = el("span.quiet", {}, `Discarded pictures are kept for ${site.kept_days} days.`);
  const newClass = nameInput({ placeholder: "New class", ariaLabel: "New class" }), addClass = el("button", {}, "Label");
  const all = button("", () => pictures.select(selected.size ? [] : files)), discard = button("Discard", () => give(false));
  const alike = button("Select alike", () => sortByLikeness([...selected]));
  const putBack = button("Put back", () => give(null)), forGood = button("Delete for good", deleteForGood);
  const undoButton = button("Undo", undo), acceptButton = button("", accept, ".primary");
  const bar = el(".bar", {}, el(".row", {}, count, all, alike, acceptButton, discard, putBack, forGood, undoButton), el(".row.classes", {}, classes,
    form(() => { give(newClass.value.trim()); newClass.value = ""; newClass.blur(); }, newClass, addClass)));

  const showClasses = onChange((labels, disabled) => fill(classes, labels.map((label, at) =>
    label !== null && el("button", { type: "button", disabled, onclick: () => give(label) }, at < 9 && el("kbd", {}, at + 1), tag(label)))));

  function showBar() {
    const guessed = acceptable().length;
    count.textContent = selected.size ? `${selected.size.toLocaleString("en")} selected` : "Select pictures to label";
    all.textContent = selected.size ? "None" : "All";
    Object.assign(acceptButton, { hidden: !guessed, textContent: `Accept ${guessed} ${guessed === 1 ? "guess" : "guesses"}` });
    for (const control of [newClass, addClass, alike, discard, putBack, forGood]) control.disabled = !selected.size;
    discard.hidden = shown === false;
    putBack.hidden = forGood.hidden = shown !== false;
    undoButton.disabled = !examples.undoable.length;
    bar.hidden = !examples.of(shown).length && !examples.undoable.length;
    showClasses(examples.places, !selected.size);
  }

  const showGroups = keyed(groups, label => {
    const tab = button("", () => { shown = label; ranks = new Map(); render(true); });
    return Object.assign(tab, { update(size) {
      tab.ariaPressed = label === shown;
      fill(tab, label ? tag(label) : label === null ? "To label" : "Discarded", ` ${size.toLocaleString("en")}`);
    } });
  });
  const showEmpty = onChange((isDone, hasACamera) => fill(empty, isDone
    ? [el("h2", {}, "Every picture has a label"), el("a.next", { href: "#teach" }, "Next: teach")]
    : [el("h2", {}, "No pictures yet"), el("p.quiet", {}, hasACamera
      ? "Show the camera each state that it should know. gearshift picks the pictures most worth a label."
      : "Upload a dozen photos or more of each thing that it should know. No camera uses this model yet.")]));

  function render(fromTheTop) {
    if (!examples.of(shown).length) shown = null;
    const guessOf = file => shown === null ? guesses[file]?.label ?? "" : "", rankOf = file => ranks.get(file) ?? ranks.size;
    files = examples.of(shown).toSorted((a, b) => rankOf(a) - rankOf(b) || guessOf(a).localeCompare(guessOf(b)));
    const hasACamera = isWatched(model), isFirst = !files.length && !examples.classes.length;
    showGroups([null, ...examples.classes, ...examples.of(false).length ? [false] : []].map(label => [label, examples.of(label).length]));
    collectButton.hidden = howMany.hidden = !hasACamera;
    collectButton.classList.toggle("primary", isFirst);
    uploadButton.classList.toggle("primary", isFirst && !hasACamera);
    Object.assign(uploadButton, { hidden: shown === false, textContent: shown ? "Upload to this class" : "Upload photos" });
    kept.hidden = shown !== false;
    renameButton.hidden = !shown;
    sortButton.hidden = files.length < 3;
    empty.hidden = files.length > 0;
    showEmpty(examples.classes.length > 0, hasACamera);
    pictures.update(files, shown === null ? guesses : {}, fromTheTop);
  }

  addEventListener("keydown", event => {
    if (event.target.closest("input, select, dialog")) return;
    const held = event.ctrlKey || event.metaKey, label = examples.places[event.key - 1];
    const action = held
      ? { z: undo, a: () => pictures.select(files) }[event.key]
      : label ? () => give(label) : { Delete: () => give(false), Escape: () => pictures.select([]) }[event.key];
    if (action) { event.preventDefault(); action(); }
  }, { signal });

  const tools = el(".row", {}, collectButton, howMany, uploadButton, kept, sortButton, renameButton);
  root.append(el(".stack", {}, el(".title", {}, groups, tools), note, refused, empty, pictures, bar, chooser));
  render();
  step(async () => { await examples.load(); guess(); });
}
