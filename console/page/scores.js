// How an inspector scored the parts that its bank had not seen, beside its threshold.
import { el } from "./dom.js";

export function scoresCard({ scores, in_words }) {
  const all = scores.map(each => each.score), least = Math.min(0.8, ...all), most = Math.max(1.25, ...all);
  const across = score => `${100 * Math.log(Math.max(score, 0.05) / Math.max(least, 0.05)) / Math.log(most / Math.max(least, 0.05))}%`;
  const dots = scores.map(({ file, score, is_faulty }, at) => {
    const dot = el(is_faulty ? ".dot.faulty" : ".dot.sound", { title: `${file}: ${score.toFixed(2)}` });
    Object.assign(dot.style, { left: across(score), top: `${(is_faulty ? 60 : 5) + 35 * (at * 0.618 % 1)}%` });
    return dot;
  });
  const threshold = el(".threshold", {}, el("span", {}, "threshold"));
  threshold.style.left = across(1);
  return el("section.card", {}, el("h2", {}, "How strange each part is"), el("p", {}, in_words),
    el(".plot", { role: "img", ariaLabel: "The scores of good and faulty parts, and the threshold" }, el("", {}, dots, threshold)),
    el(".axis", {}, el("span", {}, "passes"), el("span", {}, "is rejected")),
    el("small.quiet", {}, "Good parts are green, and faulty ones red."));
}
