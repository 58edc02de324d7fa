// The last events, with their pictures.
import { button, el, keyed, tag } from "./dom.js";
import { address } from "./server.js";

export function eventsCard({ onWrong }) {
  const list = el(".tiles.events"), none = el("p.quiet", {}, "None yet. An event is a label that starts to hold.");
  const card = el("section.card", {}, el(".title", {}, el("h2", {}, "Recent events")), none, list);
  const show = keyed(list, id => {
    const tile = el("figure.tile");
    return Object.assign(tile, { update({ camera, region, label, time }) {
      if (tile.firstChild) return;
      tile.append(
        el("img", { src: address("picture", { event: id }), alt: label, loading: "lazy" }),
        el("figcaption", {}, tag(label), el("small", {}, [camera, region].filter(Boolean).join(", ")),
          el("small.quiet", {}, new Date(1000 * time).toLocaleTimeString()),
          onWrong && button("This is wrong", () => onWrong({ event: id }))),
      );
    } });
  });
  card.update = events => {
    none.hidden = events.length > 0;
    show(events.map(event => [event.id, event]));
  };
  return card;
}
