// The live view, which the console shows too.
import { cameraCard } from "./camera.js";
import { el, keyed } from "./dom.js";
import { eventsCard } from "./events.js";
import { historyCard } from "./history.js";
import { poll } from "./server.js";

export function watch(root, signal, { isTaught = () => true, isWorthShowing = () => true, onWrong } = {}) {
  const cameras = el(".cameras"), events = eventsCard({ onWrong }), history = historyCard();
  const showCameras = keyed(cameras, name => cameraCard(name, { isTaught, onWrong }));
  root.append(el(".watch", {}, cameras, el(".aside", {}, history, events)));
  poll("latest", 250, signal, latest => showCameras(Object.entries(latest)));
  poll("recent", 1000, signal, recent => {
    events.update(recent.events.filter(isWorthShowing));
    history.update(recent);
  });
}
