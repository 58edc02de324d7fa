// Step three: teach a new version, and choose the one that runs.
import { askIfSure, askName, showProblem } from "./dialogs.js";
import { button, counted, el, fill, keyed, onChange, store, tag } from "./dom.js";
import { ANOMALY, examplesOf } from "./examples.js";
import { address, request } from "./server.js";
import { isWatched, modelNamed, site, tryTo, whenSiteChanges, workOn } from "./site.js";
import { versionCard } from "./version.js";

export function teach(root, signal, model) {
  const examples = examplesOf(model), counts = el(".tally"), advice = el("p.quiet"), versions = el(".row"), details = el(".stack");
  const start = button("Teach", () => tryTo("teach", { model }), ".primary"), progress = el("progress", { ariaLabel: "Teaching" });
  const problem = el("p.problem", { role: "alert" }), removal = el(".row"), offer = el(".stack"), actions = el(".row");
  const loaded = examples.load().then(refresh, showProblem);
  let chosen, newest;
  root.append(el(".stack", {}, el("section.card", {}, el(".title", {}, counts, start), advice, progress, problem), offer, versions, details, removal));

  const showVersions = keyed(versions, number => {
    const tab = number ? button("", () => { chosen = number; refresh(); }) : button("Go back to before version 1", () => tryTo("use", { model, version: 0 }));
    return Object.assign(tab, { update: onChange(({ isChosen, state }) => {
      if (number) fill(Object.assign(tab, { ariaPressed: isChosen }), `Version ${number}`, state && el(state === "in use" ? "b.good" : "b", {}, ` ${state}`));
    }) });
  });
  const showDetails = onChange(async number => {
    const record = number && await request(address("api/version", { model, version: number })).catch(showProblem);
    await loaded;
    if (number === chosen) fill(details, record && versionCard(model, number, record, actions));
  });
  const showActions = onChange((number, state, mayShadow) => fill(actions, {
    "in use": [el("a.next.lesser", { href: "#label" }, "Improve it with more pictures"), el("a.next", { href: "#watch" }, "Next: watch it")],
    "chosen": el("a.next", { href: "#draw" }, "Next: give it a camera"),
    "starting…": el("span.quiet", { role: "status" }, "It is being loaded. What ran before answers meanwhile."),
    "not running": el("span.problem", {}, "It could not be started. The notice above says why."),
  }[state] ?? [
    state ? el("a.next.lesser", { href: "#check" }, "See where they differ")
      : mayShadow && button("Try it in the shadow", async () => await tryTo("shadow", { model, version: number }) && workOn(model, "#check")),
    button("Use this version", () => tryTo("use", { model, version: number }), ".primary"),
  ]));

  /** A version is in use only once it answers. */
  function stateOf(number) {
    const { version, answers, shadow } = modelNamed(model);
    if (number !== version) return number === shadow ? "in the shadow" : null;
    return !isWatched(model) ? "chosen" : answers ? "in use" : site.problem ? "not running" : "starting…";
  }
  async function rename() {
    const name = await askName("Rename this model", "It keeps its examples, versions and regions.", model, "Rename");
    if (name && name !== model) {
      store(`classes ${name.normalize()}`, examples.places);
      if (await tryTo("models/rename", { name, was: model })) workOn(name.normalize());
    }
  }
  async function deleteVersion() {
    if (await askIfSure(`Delete version ${chosen}?`, "This cannot be undone. The examples stay.", "Delete")) {
      tryTo("versions/delete", { model, version: chosen });
    }
  }
  async function remove() {
    if (await askIfSure(`Remove ${model}?`, "No camera uses it. Its examples and versions move to the folder \"removed\" in the site.", "Remove")) {
      tryTo("models/remove", { name: model });
    }
  }
  const showRemoval = onChange((isUsed, spare) => fill(removal, button("Rename this model", rename),
    spare && button(`Delete version ${spare}`, deleteVersion), !isUsed && button("Remove this model", remove)));

  const showOffer = onChange(faster => fill(offer, faster && el("section.card", {},
    el(".title", {}, el("h2", {}, "Run up to ten times as fast, and inspect parts"), !faster.running && button("Get the new starter", () => tryTo("starter/renew", {}))),
    el("p.quiet", {}, faster.running ? "Making it. That takes a few minutes; then teach again."
      : "A newer starting bundle runs only as much network as your question needs, and can find faults from good parts alone. Your examples and versions stay, and the next version that you teach uses it."),
    faster.error && el("p.problem", {}, faster.error))));

  const showCounts = onChange(sizes => fill(counts, sizes.length
    ? sizes.map(([label, size]) => tag(label, el("b", {}, ` ${size.toLocaleString("en")}`)))
    : el("a.next", { href: "#label" }, "Label some pictures first")));

  function refresh() {
    if (!modelNamed(model)) return;
    const { versions: numbers, version } = modelNamed(model), lesson = site.lesson?.model === model ? site.lesson : null;
    if (newest !== numbers.at(-1) || !numbers.includes(chosen)) chosen = newest = numbers.at(-1);
    showCounts(examples.classes.map(label => [label, examples.of(label).length]));
    advice.textContent = lesson?.running ? "Teaching. The cameras are answered meanwhile."
      : examples.good() ? `With one class, it learns to reject whatever differs from it. Show it 20 good parts. Label a few faulty ones "${ANOMALY}", to see how many it misses.`
      : examples.classes.length ? `It learns from these ${counted(examples.classes.reduce((sum, label) => sum + examples.of(label).length, 0), "picture")}, and changes nothing until you use the result.` : "";
    start.disabled = !examples.classes.length || Boolean(site.lesson?.running);
    start.classList.toggle("primary", !numbers.length || newest === version);
    Object.assign(progress, { hidden: !lesson?.running, value: 0.1 + 0.8 * (lesson?.progress ?? 0) });
    problem.textContent = lesson?.error ?? "";
    showOffer(site.faster_starter);
    showVersions([...numbers.toReversed(), ...version ? [0] : []].map(number => [number, { isChosen: number === chosen, state: stateOf(number) }]));
    showDetails(chosen);
    showActions(chosen, stateOf(chosen), Boolean(version) && isWatched(model) && !examples.good());
    showRemoval(isWatched(model), chosen !== version && chosen);
  }
  whenSiteChanges(refresh, signal);
}
