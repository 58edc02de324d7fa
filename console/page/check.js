// Check: ten taps that show how right a model really is, and whether a version in its shadow is better.
import { askName, showProblem } from "./dialogs.js";
import { button, counted, el, fill, onChange, percent, tag } from "./dom.js";
import { examplesOf, thumbnail } from "./examples.js";
import { address, poll, request } from "./server.js";
import { modelNamed, tryTo } from "./site.js";

/** One picture at a time. What the model said is not shown, since it would sway the answer. */
function round(model, files, signal, onDone) {
  const examples = examplesOf(model), title = el("h2"), tile = el(".tile.large"), labels = el(".row"), back = button("Back", () => step(undo));
  let at = 0, isBusy = false;

  async function step(action) {
    if (isBusy) return;
    isBusy = true;
    await action().catch(showProblem);
    isBusy = false;
    if (at === files.length) onDone();
    else show();
  }
  const give = label => step(async () => { await examples.label([[files[at], label]], null); at++; });
  const undo = async () => { await examples.undo(); at--; };
  async function another() {
    const label = await askName("Another class", "The next version learns it too.", "", "Label");
    if (label) give(label);
  }
  const showLabels = onChange(places => fill(labels, places.map((label, place) =>
    label !== null && el("button", { type: "button", onclick: () => give(label) }, place < 9 && el("kbd", {}, place + 1), tag(label)))));
  function show() {
    title.textContent = `What is this? ${at + 1} of ${files.length}`;
    fill(tile, thumbnail(model, files[at]));
    showLabels(examples.places);
    back.disabled = !at;
  }

  const card = el("section.card.round", {}, title, tile, labels,
    el(".row", {}, button("Another class", another), button("Cannot tell", () => give(false)), back, button("Stop", onDone)));
  addEventListener("keydown", event => {
    const label = examples.places[event.key - 1];
    if (label && card.isConnected && !event.ctrlKey && !event.metaKey && !event.target.closest("input, select, dialog")) give(label);
  }, { signal });
  show();
  return card;
}

function rangeBar({ accuracy, range: [low, high] }) {
  const range = el("i"), mark = el("b");
  Object.assign(range.style, { left: percent(low), width: percent(high - low) });
  mark.style.left = percent(accuracy);
  return el(".range", { ariaHidden: true }, range, mark);
}

function accuracyCard(periods) {
  if (!periods.length) return null;
  const heads = ["Week of", "Version", "Right"].map(text => el("th", { scope: "col" }, text));
  return el("section.card", {}, el("h2", {}, "How right it has been"),
    el("table", {}, el("tr", {}, heads), periods.toReversed().map(each => el("tr", {},
      el("th", { scope: "row" }, each.period), el("td", {}, each.number ?? each.version),
      el("td", {}, el("b", {}, each.in_words), rangeBar(each), el("small.quiet", {}, `${each.checked} checked`),
        each.unknown > 0 && el("small.problem", {}, `, ${each.unknown} called unknown`))))),
    el("p.quiet", {}, "The true share is in the range 19 times in 20, and more checks narrow it. An unknown picture counts by its nearest class."),
    el(".row", {}, el("a.next.lesser", { href: "#teach" }, "Teach a version with these labels")));
}

function verdictOf({ version, checked, new_right, old_right, better }) {
  if (!checked) return "Label some of those to see which is better.";
  const score = `Of the ${checked} that you labelled, version ${version} had ${new_right} right, and the one in use ${old_right}.`;
  return `${score} ${{ new: `Version ${version} is better, by more than luck.`, old: "The one in use is better, by more than luck." }[better] ?? "That may be luck so far. Pictures from the same ten minutes count as one."}`;
}

export function check(root, signal, model) {
  const asking = el(".stack"), overview = el(".stack");

  async function ask(isOfTheShadow) {
    const files = await request("api/check/ask", { model, of_the_shadow: isOfTheShadow });
    await examplesOf(model).load();
    if (!files.length) return;
    overview.hidden = true;
    fill(asking, round(model, files, signal, () => { fill(asking); overview.hidden = false; })).querySelector("button").focus();
  }
  const askButton = (waiting, isOfTheShadow, kind) => waiting > 0 &&
    button(isOfTheShadow ? "Label where they differ" : `Check ${counted(waiting, "picture")}`, () => ask(isOfTheShadow).catch(showProblem), kind);

  const showDoubts = onChange(doubts => fill(doubted, Object.entries(doubts).map(([camera, why]) =>
    el("p.notice.problem", {}, `Worth a check at ${camera}. ${why} Label some spot checks to see whether it is still right, then teach again.`))));
  const showSpotChecks = onChange((waiting, isTaught) => fill(spotChecks,
    el(".title", {}, el("h2", {}, "Spot checks"), isTaught ? askButton(waiting, false, ".primary") : el("a.next", { href: "#teach" }, "Teach it first")),
    el("p.quiet", {}, `While a model that tells classes apart answers, ten of its pictures a day are drawn at random. ${waiting
      ? "Label them, and you know how right it really is. The next version learns from them too." : "None is waiting now."}`)));
  const shadowText = el("p"), shadowActions = el(".row"), shadowTitle = el("h2");
  const showShadowActions = onChange((version, isWaiting, isBetter) => fill(shadowActions, askButton(+isWaiting, true, isBetter ? "" : ".primary"),
    button(`Use version ${version}`, () => tryTo("use", { model, version }), isBetter ? ".primary" : ""), button("Stop the shadow", () => tryTo("shadow", { model, version: null }))));
  const showAccuracy = onChange(periods => fill(accuracy, accuracyCard(periods)));

  const doubted = el(".stack"), spotChecks = el("section.card"), accuracy = el(".stack");
  const shadowCard = el("section.card", { hidden: true }, shadowTitle, shadowText, shadowActions);
  root.append(el(".stack.rules", {}, asking, fill(overview, doubted, shadowCard, spotChecks, accuracy)));
  poll(address("api/check", { model }), 1000, signal, ({ doubts, to_ask, periods, shadow }) => {
    showDoubts(doubts);
    showSpotChecks(to_ask, modelNamed(model)?.is_taught);
    showAccuracy(periods);
    shadowCard.hidden = !shadow;
    if (!shadow) return;
    shadowTitle.textContent = `Version ${shadow.version} runs in the shadow`;
    shadowText.textContent = `It changes no answer. It has seen ${counted(shadow.compared, "new picture")} since it was loaded, and ${
      shadow.waiting ? `${shadow.waiting} on which the two differ wait for a label.` : "none on which the two differ is waiting."} ${
      shadow.waiting || shadow.checked ? verdictOf(shadow) : ""}`;
    showShadowActions(shadow.version, shadow.waiting > 0, shadow.better === "new");
  });
}
