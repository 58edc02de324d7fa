// How one version did on held-back examples, beside the one that was in use.
import { showProblem } from "./dialogs.js";
import { el, fill, tag } from "./dom.js";
import { examplesOf, thumbnail } from "./examples.js";
import { gearsCard } from "./gears.js";
import { scoresCard } from "./scores.js";
import { askLabel } from "./wrong.js";

export function versionCard(model, number, { report, earlier, compared_with, mistakes, time }, actions) {
  const columns = [[`Version ${number}`, report], ...earlier ? [[`Version ${compared_with}`, earlier]] : []];
  const row = (title, cell) => el("tr", {}, el("th", { scope: "row" }, title), columns.map(([, figures]) => el("td", {}, cell(figures))));
  const classes = Object.keys(report.examples);

  const shows = [];  // one picture may be on several tiles
  const tile = ({ file, label }, ...lines) => {
    const state = el("small");
    const show = (now = examplesOf(model).find(file)?.label) => fill(state, now === label ? ["Labelled ", tag(label)]
      : now ? ["Now ", tag(now)] : now === null ? "Now unlabelled" : now === false ? "Discarded" : "Moved or deleted");
    shows.push(show);
    const relabel = () => askLabel(model, file, [label]).then(() => shows.forEach(each => each()), showProblem);
    const caption = el("figcaption", {}, show(), lines);
    return el("button.tile", { type: "button", onclick: relabel }, thumbnail(model, file), caption);
  };
  const said = (who, guess, label) => el(guess === label ? "small.good" : "small.problem", {}, `${who}: ${guess}`);
  const gallery = (title, hint, tiles) => tiles.length > 0 && el("section.card", {}, el("h2", {}, title), el("p.quiet", {}, hint), el(".tiles", {}, tiles));

  const title = el(".title", {}, el("h2", {}, `Version ${number} `, el("small.quiet", {}, new Date(1000 * time).toLocaleString())), actions);

  if (report.scores) {
    const strangest = report.scores.toSorted((a, b) => b.score - a.score), scored = each => tile(each, el("small.quiet", {}, `Score ${each.score.toFixed(2)}`));
    return [
      el("section.card", {}, title, el("p.quiet", {}, `An inspector, from ${report.held_back} different good parts. It gives each part one verdict.`)),
      scoresCard(report),
      gallery("Faulty parts that it would pass", "Tap one to change its label.", strangest.filter(each => each.is_faulty && each.score <= 1).map(scored)),
      gallery("The strangest good parts", "They set the threshold. If one is faulty, tap it and say so.", strangest.filter(each => !each.is_faulty).slice(0, 4).map(scored)),
    ].filter(Boolean);
  }
  return [
    el("section.card", {}, title,
      classes.length > 1 && el("table", {},
        el("tr", {}, el("td"), columns.map(([title]) => el("th", { scope: "col" }, title))),
        row("Right", figures => el("b", {}, figures.in_words)),
        classes.map(label => row(tag(label), figures => figures.classes[label].in_words)),
        row("Mistakes", figures => figures.mistakes)),
      el("p.quiet", {}, classes.length === 1 ? `It calls whatever differs from "${classes[0]}" unknown. Teach it again, and it finds small faults too.`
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
