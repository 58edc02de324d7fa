// Events, with their pictures.
import { button, el, keyed, tag } from "./dom.js";
import { address } from "./server.js";

export const dated = seconds =>
  new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** A count's alert shows the whole frame, which is nothing to learn from. */
export function eventTile({ id, camera, region, zone, line, direction, label, rule, spot }, time, more, { onWrong, onGood }) {
  const add = async () => await onGood({ event: id }) && wrong.replaceWith(el("small.good", {}, "Added. Teach again to use it."));
  const wrong = onGood && spot && label === "anomaly" ? button("It is good", add)
    : onWrong && !(rule && (!region || zone || line)) && button("This is wrong", () => onWrong({ event: id }));
  const onerror = ({ target }) => { target.replaceWith(el(".gone.quiet", {}, "No picture")); if (wrong) wrong.remove(); };
  return el("figure.tile", {},
    el("img", { src: address("picture", { event: id, ...spot && { heat: 1 } }), alt: label, loading: "lazy", onerror }),
    el("figcaption", {}, rule && el("b.problem", {}, `Alert: ${rule}`), tag(label),
      el("small", {}, [camera, region ?? zone ?? line, direction].filter(Boolean).join(", ")),
      el("small.quiet", {}, dated(time)), more && el("small.quiet", {}, more), wrong));
}

export function eventsCard(actions) {
  const list = el(".tiles.events", { tabIndex: 0, role: "group", ariaLabel: "Recent events" }), none = el("p.quiet", {}, "None yet. An event is a label that starts to hold.");
  const card = el("section.card", {}, el(".title", {}, el("h2", {}, "Recent events")), none, list);
  let latest = new Map();
  const show = keyed(list, id => Object.assign(eventTile(latest.get(id), latest.get(id).time, null, actions), { update() {} }));
  card.update = events => {
    none.hidden = events.length > 0;
    show(latest = new Map(events.map(event => [event.id, event])));
  };
  return card;
}
