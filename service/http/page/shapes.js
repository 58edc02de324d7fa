// Lines and zones over a picture. Points are [x, y] in fractions of it.
import { el, fill } from "./dom.js";

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function at(element, [x, y]) {
  Object.assign(element.style, { left: `${100 * x}%`, top: `${100 * y}%` });
  return element;
}

export const middleOf = points => [0, 1].map(axis => points.reduce((sum, point) => sum + point[axis], 0) / points.length);

/** Each shape has a `kind`, its `points` and a `caption`. `shape` is the picture's width over its height. */
export function drawShapes(layer, shapes, shape) {
  const outlines = shapes.map(({ name, kind, points, isChosen }) => Object.assign(
    svg("g", { class: `${kind}${isChosen ? " chosen" : ""}` },
      ...["reach", "outline"].map(part => svg(kind === "line" ? "polyline" : "polygon", { class: part, points: points.join(" ") }))),
    { shapeName: name }));
  const arrows = shapes.filter(each => each.kind === "line").map(({ points }) => {
    const [[x, y], [farX, farY]] = points, arrow = at(el(".arrow", { role: "img", ariaLabel: "The way in" }), middleOf(points));
    arrow.style.rotate = `${Math.atan2(farY - y, (farX - x) * shape)}rad`;
    return arrow;
  });
  const captions = shapes.filter(each => each.caption).map(({ kind, points, caption }) => {
    const [x, y] = middleOf(points);
    return at(el(`span.caption.${kind}`, {}, caption), [Math.min(Math.max(x, 0.12), 0.88), Math.max(y, 0.1)]);
  });
  fill(layer, svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, ...outlines), arrows, captions);
}
