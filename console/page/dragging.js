// Drawing, moving and resizing boxes with a mouse or a finger. A box is [x, y, w, h] in fractions.

const LEAST_PIXELS = 6;
const clamp = (value, most = 1) => Math.min(Math.max(value, 0), most);

export const shifted = ([x, y, w, h], across, down) => [clamp(x + across, 1 - w), clamp(y + down, 1 - h), w, h];

/** To four decimals, and still inside the picture. */
export function rounded([x, y, w, h]) {
  const [left, top, right, bottom] = [x, y, x + w, y + h].map(edge => Math.round(1e4 * clamp(edge)));
  return [left, top, right - left, bottom - top].map(length => length / 1e4);
}

/** `grab(target)` gives the box under the pointer, if any. `drop` gets null where nothing was dragged. */
export function dragBoxes(surface, { grab, drag, drop }) {
  surface.onpointerdown = down => {
    if (!down.isPrimary || down.button) return;
    const area = surface.getBoundingClientRect(), corner = down.target.corner, held = grab(down.target);
    const at = event => [(event.clientX - area.left) / area.width, (event.clientY - area.top) / area.height];
    const between = ([x1, y1], [x2, y2]) => {
      [x1, y1, x2, y2] = [x1, y1, x2, y2].map(each => clamp(each));
      return [Math.min(x1, x2), Math.min(y1, y2), Math.abs(x2 - x1), Math.abs(y2 - y1)];
    };
    const start = at(down);
    let box = null;

    surface.setPointerCapture(down.pointerId);
    surface.onpointermove = move => {
      if (!move.isPrimary || (!box && Math.hypot(move.clientX - down.clientX, move.clientY - down.clientY) < 3)) return;
      const now = at(move), across = now[0] - start[0], along = now[1] - start[1];
      if (!held) box = between(start, now);
      else if (!corner) box = shifted(held, across, along);
      else {
        const [x, y, w, h] = held, east = +corner.includes("e"), south = +corner.includes("s");
        box = between([x + w * (1 - east), y + h * (1 - south)], [x + w * east + across, y + h * south + along]);
      }
      drag(box);
    };
    surface.onpointerup = surface.onpointercancel = end => {
      surface.onpointermove = surface.onpointerup = surface.onpointercancel = null;
      const isMove = held && !corner;
      const counts = box && end.type === "pointerup" && (isMove || Math.min(box[2] * area.width, box[3] * area.height) >= LEAST_PIXELS);
      drop(counts ? rounded(box) : null);
    };
  };
}
