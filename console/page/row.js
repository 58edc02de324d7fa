// Splitting the outline of a row into equal bays. Far ones are smaller, as the camera sees them.
import { boxAround } from "./dragging.js";

/** The perspective that takes a unit square's corners to these four, in order. */
function perspective([[x0, y0], [x1, y1], [x2, y2], [x3, y3]]) {
  const acrossX = x1 - x2, acrossY = y1 - y2, downX = x3 - x2, downY = y3 - y2;
  const skewX = x0 - x1 + x2 - x3, skewY = y0 - y1 + y2 - y3, area = acrossX * downY - acrossY * downX;
  const g = (skewX * downY - skewY * downX) / area, h = (acrossX * skewY - acrossY * skewX) / area;
  return (u, v) => [[x0, x1, x3], [y0, y1, y3]].map(([first, across, down]) =>
    (first + u * (across * (1 + g) - first) + v * (down * (1 + h) - first)) / (1 + g * u + h * v));
}

function isConvex(corners) {
  const turns = corners.map(([x, y], at) => {
    const [nextX, nextY] = corners[(at + 1) % 4], [lastX, lastY] = corners[(at + 2) % 4];
    return Math.sign((nextX - x) * (lastY - nextY) - (nextY - y) * (lastX - nextX));
  });
  return Math.abs(turns.reduce((sum, turn) => sum + turn)) === 4;
}

/** Boxes along its longer sides; none if it is twisted. `shape` is the picture's width over its height. */
export function baysIn(corners, count, shape) {
  if (!isConvex(corners)) return [];
  const side = at => Math.hypot(shape * (corners[at][0] - corners[(at + 1) % 4][0]), corners[at][1] - corners[(at + 1) % 4][1]);
  const isAcross = side(0) + side(2) >= side(1) + side(3), place = perspective(corners);
  const ends = along => [0, 1].map(edge => isAcross ? place(along, edge) : place(edge, along));
  return Array.from({ length: count }, (_, at) => boxAround([...ends(at / count), ...ends((at + 1) / count)]));
}
