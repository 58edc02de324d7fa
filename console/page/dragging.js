// Taps and drags on a picture, with a mouse or a finger. A point is [x, y] and a box [x, y, w, h], in fractions.

export const LEAST_PIXELS = 6;
const HOLD_MS = 350, NUDGE = 0.004;
const NUDGES = { ArrowLeft: [-NUDGE, 0], ArrowRight: [NUDGE, 0], ArrowUp: [0, -NUDGE], ArrowDown: [0, NUDGE] };
const clamp = (value, most = 1) => Math.min(Math.max(value, 0), most);

export const HOW_TO_DRAG = matchMedia("(hover: none)").matches ? "Hold, then drag" : "Drag";

/** To four decimals, and inside the picture. */
export const clamped = point => point.map(each => Math.round(1e4 * clamp(each)) / 1e4);

export const shifted = ([x, y, w, h], [across, down]) => [clamp(x + across, 1 - w), clamp(y + down, 1 - h), w, h];

export const cornersOf = ([x, y, w, h]) => [[x, y], [x + w, y], [x + w, y + h], [x, y + h]];

export function boxAround(points) {
  const [xs, ys] = [0, 1].map(axis => points.map(point => Math.round(1e4 * clamp(point[axis]))));
  const left = Math.min(...xs), top = Math.min(...ys);
  return [left, top, Math.max(...xs) - left, Math.max(...ys) - top].map(length => length / 1e4);
}

/** How far an arrow key moves something, if it is one. */
export const nudgeOf = event => NUDGES[event.key];

/**
 * `begin(start, target, area)` gives what to do: `move(point)`, then `drop()` or `cancel()`; or else `tap()`.
 * A finger that goes up or down scrolls the page, unless it was first held still.
 */
export function onDrag(surface, begin) {
  let pressed = 0, isHeld = null;
  surface.addEventListener("touchmove", move => {
    isHeld ??= move.timeStamp - pressed >= HOLD_MS;
    if (isHeld && move.cancelable) move.preventDefault();
  }, { passive: false });
  surface.oncontextmenu = event => event.pointerType !== "touch";

  surface.onpointerdown = down => {
    if (!down.isPrimary || down.button) return;
    document.activeElement.blur();
    const area = surface.getBoundingClientRect();
    const at = event => [(event.clientX - area.left) / area.width, (event.clientY - area.top) / area.height];
    const gesture = begin(at(down), down.target, area);
    const cue = setTimeout(() => surface.classList.toggle("held", down.pointerType === "touch"), HOLD_MS);
    let isDragging = false;
    pressed = down.timeStamp;
    isHeld = null;

    surface.setPointerCapture(down.pointerId);
    surface.onpointermove = move => {
      if (!move.isPrimary) return;
      isDragging ||= Math.hypot(move.clientX - down.clientX, move.clientY - down.clientY) >= LEAST_PIXELS;
      if (isDragging) gesture.move(at(move));
    };
    surface.onpointerup = surface.onpointercancel = end => {
      surface.onpointermove = surface.onpointerup = surface.onpointercancel = null;
      clearTimeout(cue);
      surface.classList.remove("held");
      if (end.type === "pointercancel") return gesture.cancel();
      surface.focus({ preventScroll: true });
      if (isDragging) gesture.drop();
      else gesture.tap();
    };
  };
}
