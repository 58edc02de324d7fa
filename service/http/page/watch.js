// The live view, which the console shows too.
import { cameraCard } from "./camera.js";
import { el, keyed } from "./dom.js";
import { eventsCard } from "./events.js";
import { loadCard } from "./load.js";
import { poll } from "./server.js";

export function watch(root, signal, { isTaught = () => true, onWrong, onGood, onDoubt } = {}) {
  const cameras = el(".cameras"), events = eventsCard({ onWrong, onGood }), load = loadCard();
  const showCameras = keyed(cameras, name => cameraCard(name, { isTaught, onWrong, onDoubt }));
  root.append(el(".watch", {}, cameras, el(".aside", {}, load, events)));
  poll("latest", 250, signal, latest => showCameras(Object.entries(latest)));
  poll("recent", 1000, signal, recent => {
    events.update(recent.events);
    load.update(recent);
  });
}
