// Corners to drag, or to move with the arrow keys.
import { el, keyed } from "./dom.js";
import { clamped, nudgeOf } from "./dragging.js";
import { at } from "./shapes.js";

/** `update` takes a list of { point, place, isNew }. An element under a pointer has its own as `handle`. */
export function handles(onNudge) {
  const root = el(".handles");
  const show = keyed(root, () => {
    const onkeydown = event => {
      const nudge = nudgeOf(event), { point } = element.handle;
      if (!nudge) return;
      event.preventDefault();
      event.stopPropagation();
      onNudge(element.handle, clamped([point[0] + nudge[0], point[1] + nudge[1]]));
    };
    const element = el("button.handle", { type: "button", onkeydown });
    return Object.assign(element, { update(handle) {
      Object.assign(at(element, handle.point), { handle, ariaLabel: `${handle.isNew ? "A new corner before corner" : "Corner"} ${handle.place + 1}` });
      element.classList.toggle("lesser", Boolean(handle.isNew));
    } });
  });
  return Object.assign(root, { update: all => show(all.map(each => [`${each.place} ${each.isNew}`, each])) });
}

export const atCorners = points => points.map((point, place) => ({ point, place }));
