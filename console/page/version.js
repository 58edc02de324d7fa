// How one version did on held-back examples, beside the one that was in use.
import { showProblem } from "./dialogs.js";
import { button, el, fill, tag } from "./dom.js";
import { thumbnail } from "./examples.js";
import { gearsCard } from "./gears.js";
import { tryTo } from "./site.js";
import { askLabel } from "./wrong.js";

export function versionCard(model, number, { report, earlier, compared_with, mistakes, time }, isInUse) {
  const columns = [[`Version ${number}`, report], ...earlier ? [[`Version ${compared_with}`, earlier]] : []];
  const row = (title, cell) => el("tr", {}, el("th", { scope: "row" }, title), columns.map(([, figures]) => el("td", {}, cell(figures))));
  const classes = Object.keys(report.examples);

  const tile = ({ file, label }, ...lines) => {
    const caption = el("figcaption", {}, el("small", {}, "Labelled ", tag(label)), lines);
    const relabel = () => askLabel(model, file, label).then(given => given && fill(caption, el("small", {}, "Now ", tag(given))), showProblem);
    return el("button.tile", { type: "button", onclick: relabel }, thumbnail(model, file), caption);
  };
  const said = (who, guess, label) => el(guess === label ? "small.good" : "small.problem", {}, `${who}: ${guess}`);
  const gallery = (title, hint, tiles) => tiles.length > 0 && el("section.card", {}, el("h2", {}, title), el("p.quiet", {}, hint), el(".tiles", {}, tiles));

  return [
    el("section.card", {},
      el(".title", {}, el("h2", {}, `Version ${number} `, el("small.quiet", {}, new Date(1000 * time).toLocaleString())), isInUse
        ? el(".row", {}, el("a.next.lesser", { href: "#label" }, "Improve it with more pictures"), el("a.next", { href: "#watch" }, "Next: watch it"))
        : button("Use this version", () => tryTo("use", { model, version: number }), ".primary")),
      classes.length > 1 && el("table", {},
        el("tr", {}, el("td"), columns.map(([title]) => el("th", { scope: "col" }, title))),
        row("Right", figures => el("b", {}, figures.in_words)),
        classes.map(label => row(tag(label), figures => figures.classes[label].in_words)),
        row("Mistakes", figures => figures.mistakes)),
      el("p.quiet", {}, classes.length === 1
        ? `It calls whatever differs from "${classes[0]}" unknown, and ${report.held_back < 20
          ? "perhaps many good pictures too, as it has seen so few different ones"
          : `about ${100 * report.false_alarms} in 100 good pictures too`}.`
        : report.accuracy === null
          ? `A figure needs 20 everyday pictures that differ from each other, and there are ${report.held_back}. You can use it already.`
          : `Tested on ${report.held_back} everyday pictures, each held back from teaching; the true share is probably in the range. Mistakes also count the pictures that were picked for being hard.`)),
    gearsCard(report),
    gallery("Check these labels", "They look like another class. Tap one to change its label.",
      report.mislabelled.map(each => tile(each, said("Looks like", each.guess, each.label)))),
    gallery("Mistakes", "What was said of each picture while it was held back.", mistakes.map(each => tile(each,
      said(`Version ${number}`, each.guess, each.label), earlier && said(`Version ${compared_with}`, each.earlier_guess, each.label)))),
  ].filter(Boolean);
}
