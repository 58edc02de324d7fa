// A version's gears: accuracy against time, and why one of them runs.
import { el } from "./dom.js";

export function gearsCard({ gears, gear: chosen, why }) {
  if (!why || gears.length < 2 || gears.some(each => each.shortfall === null)) return null;
  const fastest = Math.min(...gears.map(each => each.relative_time)), worst = Math.max(0.02, ...gears.map(each => each.shortfall));
  const dots = gears.map(({ name, shortfall, relative_time }) => {
    const title = `${name}: ${(100 * shortfall).toFixed(1)} points behind the best, ${(1 / relative_time).toFixed(1)} times as fast as the slowest`;
    const dot = el(name === chosen ? ".dot.chosen" : ".dot", { title }, name === chosen && el("span", {}, name));
    const across = fastest < 1 ? 1 - Math.log(relative_time) / Math.log(fastest) : 1;
    dot.classList.toggle("right", across > 0.5);
    Object.assign(dot.style, { left: `${100 * across}%`, top: `${100 * shortfall / worst}%` });
    return dot;
  });
  return el("section.card", {}, el("h2", {}, "Accuracy against time"), el("p", {}, why),
    el("small.quiet", {}, "As right as the best"),
    el(".plot", { role: "img", ariaLabel: "Each gear's expected accuracy against its time" }, el("", {}, dots)),
    el("small.quiet", {}, `${(100 * worst).toFixed(0)} points worse`),
    el(".axis", {}, el("span", {}, `${(1 / fastest).toFixed(0)} times as fast`), el("span", {}, "slowest")));
}
