// The gear and the load of the last five minutes.
import { el, fill, palette, percent, tag } from "./dom.js";

const SECONDS = 300, HEIGHT = 100;
const colourOf = palette(["#6fdd8b", "#b0a4ff", "#f2ea6a", "#ff8080", "#5ee3d2", "#e98aff"]);

export function loadCard() {
  const chart = el("canvas", { width: 4 * SECONDS, height: HEIGHT, role: "img", ariaLabel: "Load over time" });
  const summary = el("p.quiet"), legend = el(".tally"), warning = el("p.trouble");
  const axis = el(".axis", {}, el("span", {}, "5 minutes ago"), el("span", {}, "now"));
  const card = el("section.card", {}, el(".title", {}, el("h2", {}, "Gear and load"), legend), warning, summary, chart, axis);

  card.update = ({ history, overloaded, possible_fps }) => {
    const pen = chart.getContext("2d"), last = history.slice(-5);
    pen.clearRect(0, 0, chart.width, HEIGHT);
    for (const { ago_s, gear, load } of history) {
      const height = Math.max(3, HEIGHT * load);
      pen.fillStyle = colourOf(gear);
      pen.fillRect(4 * (SECONDS - ago_s), HEIGHT - height, 4, height);
    }
    fill(legend, [...new Set(history.map(each => each.gear))].map(gear => tag(gear, null, colourOf(gear))));
    const load = last.reduce((sum, each) => sum + each.load, 0) / (last[0]?.ago_s ?? 1);
    summary.textContent = last.length
      ? `Answers take ${percent(load)} of the time. A gear is one size of the model: a smaller one runs when time is short.`
      : "Nothing has been answered yet.";
    warning.textContent = overloaded
      ? `Even the fastest gear cannot keep up.${possible_fps ? ` About ${possible_fps.toFixed(1)} frames a second are possible.` : ""}`
      : "";
  };
  return card;
}
