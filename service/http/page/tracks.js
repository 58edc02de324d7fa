// What a camera that follows or inspects objects adds to its card: tracks, lines and zones, and today's totals.
import { colourOf, el, fill, keyed, onChange, percent, place } from "./dom.js";
import { drawShapes } from "./shapes.js";

function yieldOf(verdicts) {
  const total = counts => counts.reduce((sum, [, count]) => sum + count, 0);
  const passed = verdicts.filter(([label]) => label !== "anomaly" && label !== "unjudged");
  return total(verdicts) ? `: ${percent(total(passed) / total(verdicts))} passed` : "";
}

export function tracksOn(view, onPick) {
  const shapes = el(".shapes"), boxes = el(".boxes.tracks"), totals = el(".totals");
  view.append(shapes, boxes);
  const showShapes = onChange((...drawn) => drawShapes(shapes, ...drawn));
  const showBoxes = keyed(boxes, track => {
    const box = onPick ? el("button.box", { type: "button", title: "Label this", onclick: () => onPick(track) }) : el(".box");
    return Object.assign(box, { update: onChange(({ at, label }) => {
      place(box, at);
      box.style.setProperty("--colour", colourOf(label));
      fill(box, el("span", {}, `${track} ${label}`));
    }) });
  });
  const figure = (count, what) => el("span", {}, el("b", {}, count.toLocaleString("en")), ` ${what}`);
  const showTotals = onChange((lines, zones, verdicts) => fill(totals,
    verdicts.length > 0 && el(".total", {}, el("h3", {}, `Parts today${yieldOf(verdicts)}`), verdicts.map(([label, count]) => figure(count, label))),
    lines.map(([name, line]) => el(".total", {}, el("h3", {}, name), figure(line.in, "in"), figure(line.out, "out"), el("small.quiet", {}, "today"))),
    zones.map(([name, zone]) => el(".total", {}, el("h3", {}, name), figure(zone.count, "now"), figure(zone.stays, "today")))));

  totals.update = (camera, isAnswering) => {
    const [across, down] = camera.full_size ?? [1, 1], lines = Object.entries(camera.lines), zones = Object.entries(camera.zones);
    const drawn = kind => ([name, { points }]) => ({ kind, caption: name, points: points.map(([x, y]) => [x / across, y / down]) });
    boxes.hidden = !camera.tracks;
    showShapes([...zones.map(drawn("zone")), ...lines.map(drawn("line"))], across / down);
    showBoxes((camera.tracks && isAnswering ? camera.results : []).map(({ track, box, label, ood, spot }) =>
      [track, { at: box.map((each, at) => each / (at % 2 ? down : across)), label: ood && !spot ? "unknown" : label }]));
    showTotals(lines, zones, Object.entries(camera.verdicts));
  };
  return totals;
}
