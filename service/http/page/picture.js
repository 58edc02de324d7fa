// A camera's picture, which keeps its shape, fits the screen, and has a layer for boxes.
import { el } from "./dom.js";
import { address } from "./server.js";

export function picture(camera) {
  const image = el("img", { alt: "", draggable: false }), boxes = el(".boxes");
  const view = el(".view", { hidden: true }, image, boxes);
  let loading = false;
  image.onerror = () => { loading = false; view.hidden = true; };
  image.onload = () => {
    loading = view.hidden = false;
    view.style.setProperty("--shape", image.naturalWidth / image.naturalHeight);
  };
  function refresh(path = "picture") {
    const { top, bottom } = view.getBoundingClientRect();
    if (loading || (!view.hidden && (bottom < 0 || top > innerHeight))) return;
    loading = true;
    image.src = address(path, { camera, at: Date.now() });
  }
  return Object.assign(view, { boxes, refresh });
}

/** Why a camera of /latest has no answers to trust, if it has none. */
export function troubleOf({ status, reason, stale, view_change }) {
  if (view_change === "frozen") return reason;
  if (view_change) return `It looks ${view_change}, so it gives no answers until its usual view is back, or you accept this one.`;
  if (stale) return "It is stuck: no frame has been answered for a while.";
  return { online: null, ended: "It has ended.", offline: `Offline. ${reason ?? ""}` }[status];
}
