// A camera's picture, which keeps its shape, fits the screen, and has a layer for boxes.
import { el } from "./dom.js";
import { address } from "./server.js";

/** One that `isAskedAbout` has the token of the frame on the screen in `shown`, by which the server finds that frame. */
export function picture(camera, isAskedAbout) {
  const image = el("img", { alt: "", draggable: false }), boxes = el(".boxes"), own = Math.random().toString(36).slice(2);
  const view = el(".view", { hidden: true }, image, boxes);
  let loading = null, count = 0;
  image.onerror = () => { loading = null; view.hidden = true; };
  image.onload = () => {
    view.shown = loading;
    loading = null;
    view.hidden = false;
    view.style.setProperty("--shape", image.naturalWidth / image.naturalHeight);
  };
  function refresh(path = "picture") {
    if (loading || !(view.hidden || isOnScreen())) return;
    loading = `${own}-${++count}`;
    image.src = address(path, { camera, [isAskedAbout ? "shown" : "at"]: loading });
  }
  const isOnScreen = () => {
    const { top, bottom } = view.getBoundingClientRect();
    return !view.hidden && bottom > 0 && top < innerHeight;
  };
  return Object.assign(view, { boxes, refresh, isOnScreen });
}

/** Why a camera of /latest has no answers to trust, if it has none. */
export function troubleOf({ status, reason, stale, view_change }) {
  if (view_change === "frozen") return reason;
  if (view_change) return `It looks ${view_change}, so it gives no answers until its usual view is back, or you accept this one.`;
  if (stale) return "It is stuck: no frame has been answered for a while.";
  return { online: null, ended: "It has ended.", offline: `Offline. ${reason ?? ""}` }[status];
}
