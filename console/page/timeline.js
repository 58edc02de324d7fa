// A camera's history as a picture: a chart of counts, and a lane for each region.
import { colourOf, el, fill, tag } from "./dom.js";
import { dated } from "./events.js";

const WIDTH = 864, HEIGHT = 200, NO_LABEL = "#4a5466";
const colour = label => label === "none" ? NO_LABEL : colourOf(label);

function lane(name, labels) {
  const canvas = el("canvas", { width: labels.length, height: 1, role: "img", ariaLabel: `${name} over time` });
  const pen = canvas.getContext("2d");
  labels.forEach((label, step) => {
    if (label === null) return;
    pen.fillStyle = colour(label);
    pen.fillRect(step, 0, 1, 1);
  });
  return canvas;
}

function chart(counts, most) {
  const canvas = el("canvas.counts", { width: WIDTH, height: HEIGHT, role: "img", ariaLabel: "Counts over time" });
  const pen = Object.assign(canvas.getContext("2d"), { lineWidth: 3, lineJoin: "round" });
  for (const [label, values] of counts) {
    const across = WIDTH / values.length;
    pen.strokeStyle = colour(label);
    pen.beginPath();
    values.forEach((value, step) => {
      if (value === null) return;
      const y = HEIGHT - 3 - (HEIGHT - 6) * value / most;
      pen[(values[step - 1] ?? null) === null ? "moveTo" : "lineTo"](step * across, y);
      pen.lineTo((step + 1) * across, y);
    });
    pen.stroke();
  }
  return canvas;
}

function axis(start, end) {
  const style = end - start > 2 * 86400 ? { month: "short", day: "numeric" } : { hour: "numeric", minute: "2-digit" };
  return el(".axis", {}, [0, 0.5, 1].map(part => el("span", {}, new Date(1000 * (start + part * (end - start))).toLocaleString([], style))));
}

/** A tap on a lane or the chart says what was there then. */
export function timelineCard({ start, end, regions, counts, totals }, only) {
  const lanes = Object.entries(regions).sort(([one], [other]) => one.localeCompare(other, [], { numeric: true }));
  if (!lanes.length) return el("section.card.empty", {}, el("p.quiet", {}, "This camera gave no answers in that time."));
  const shown = Object.entries(counts).filter(([label]) => !only || label === only);
  const most = Math.ceil(Math.max(1, ...shown.map(([, values]) => Math.max(...values))));
  const said = el("p.quiet", { role: "status" }, "Dark means no answer. Tap for the time.");
  const tell = (step, steps, words) => fill(said, `${dated(start + (end - start) * step / steps)}: ${words(step)}`);
  const telling = (canvas, steps, words) => Object.assign(canvas, { onclick: ({ offsetX }) => {
    tell(Math.min(steps - 1, Math.floor(steps * offsetX / canvas.clientWidth)), steps, words);
  } });
  const steps = lanes[0][1].length;
  const inWords = step => shown.filter(([, values]) => values[step] !== null).map(([label, values]) => `${Math.round(values[step])} ${label}`).join(", ");
  const allAt = step => lanes.length > 1 ? inWords(step) || "no answer" : lanes[0][1][step] ?? "no answer";
  const time = el("input.time", { type: "range", max: steps - 1, value: 0, ariaLabel: "Time", oninput: () => tell(time.valueAsNumber, steps, allAt) });
  return el("section.card", {},
    el(".title", {}, el("h2", {}, "Over time"), el(".tally", {}, Object.keys(counts).map(label => tag(label)))),
    said,
    el(".totals", {}, totals.map(({ name, count }) => el(".total", {}, el("h3", {}, name), el("b", {}, count.toLocaleString("en"))))),
    el(".lanes", {}, time,
      (lanes.length > 1 || most > 1) && [
        el(".scale", {}, el("span", {}, `${most}`), el("span", {}, "0")),
        telling(chart(shown, most), steps, step => inWords(step) || "no answer"), axis(start, end),
      ],
      lanes.flatMap(([name, labels]) => [
        el("span", {}, name || "Picture"),
        telling(lane(name || "The picture", labels), steps, step => `${name} ${labels[step] ?? "no answer"}`),
      ]),
      axis(start, end)));
}
