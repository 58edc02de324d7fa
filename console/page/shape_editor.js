// The lines and zones of a camera that follows objects. Each change is saved as it is made.
import { nameInput } from "./dialogs.js";
import { button, el, fill, onChange } from "./dom.js";
import { modelChoice } from "./editor.js";
import { picture, troubleOf } from "./picture.js";
import { at, drawShapes, middleOf } from "./shapes.js";
import { site, tryTo } from "./site.js";

const LEAST_PIXELS = 12;
const HINTS = {
  line: "Drag across the floor where people or things pass. The arrow points the way in.",
  zone: "Drag over the floor to count who stays there. Then drag its corners, or a dot between them for one more.",
};
const clamped = point => point.map(each => Math.round(1e4 * Math.min(Math.max(each, 0), 1)) / 1e4);

export function shapeEditor(name, extras) {
  const view = picture(name), layer = el(".shapes"), hint = el("p.quiet"), trouble = el("p.trouble");
  const tools = el(".row"), panel = el(".stack"), list = el(".regions");
  view.append(layer);
  let camera, live, chosen = null, tool = "line", unsaved = null, triedStill = false;

  function shapes() {
    const size = live?.full_size ?? [Infinity, Infinity];
    const saved = camera.shapes.map(each => Math.max(...each.points.flat()) < 2 ? each
      : { ...each, points: each.points.map(([x, y]) => [x / size[0], y / size[1]]) });
    return new Map([...saved, ...unsaved ? [unsaved] : []].map(each => [each.name, each]));
  }

  function nextName() {
    for (let number = 1; ; number++) if (!shapes().has(`${tool} ${number}`)) return `${tool} ${number}`;
  }

  async function save(shape, was) {
    unsaved = shape;
    chosen = shape.name;
    render();
    if (!await tryTo("shapes/put", { camera: name, ...shape, was })) chosen = was;
    if (unsaved === shape) unsaved = null;
    render();
  }

  /** What a drag from `start` to `now` makes of the shape that it began on, or of none. */
  function dragged(held, handle, start, now) {
    if (!held) {
      const corners = tool === "line" ? [start, now] : [start, [now[0], start[1]], now, [start[0], now[1]]];
      return corners.map(clamped);
    }
    if (handle) return held.points.toSpliced(handle.place, handle.isNew ? 0 : 1, clamped(now));
    const shift = [0, 1].map(axis => {
      const along = held.points.map(point => point[axis]);
      return Math.min(Math.max(now[axis] - start[axis], -Math.min(...along)), 1 - Math.max(...along));
    });
    return held.points.map(([x, y]) => clamped([x + shift[0], y + shift[1]]));
  }

  layer.onpointerdown = down => {
    if (!down.isPrimary || down.button) return;
    const area = layer.getBoundingClientRect(), { handle } = down.target;
    const where = event => [(event.clientX - area.left) / area.width, (event.clientY - area.top) / area.height];
    const held = shapes().get(handle ? chosen : down.target.closest("g")?.shapeName);
    const named = held ?? { name: nextName(), kind: tool };
    let shape = null;
    document.activeElement.blur();
    layer.setPointerCapture(down.pointerId);
    layer.onpointermove = move => {
      if (!move.isPrimary || (!shape && Math.hypot(move.clientX - down.clientX, move.clientY - down.clientY) < LEAST_PIXELS)) return;
      unsaved = shape = { ...named, points: dragged(held, handle, where(down), where(move)) };
      chosen = shape.name;
      render();
    };
    layer.onpointerup = layer.onpointercancel = end => {
      layer.onpointermove = layer.onpointerup = layer.onpointercancel = null;
      if (shape && end.type === "pointerup") return save(shape, held?.name ?? null);
      if (unsaved === shape) unsaved = null;
      chosen = held?.name ?? null;
      render();
    };
  };

  function handlesOf({ kind, points }) {
    const corners = points.map((point, place) => at(el(".handle", { handle: { place } }), point));
    const between = (point, place) =>
      at(el(".handle.lesser", { handle: { place: place + 1, isNew: true } }), middleOf([point, points[(place + 1) % points.length]]));
    return kind === "zone" ? [...points.map(between), ...corners] : corners;
  }

  const showShapes = onChange((all, shape) => {
    drawShapes(layer, all.map(each => ({ ...each, caption: each.name })), shape);
    layer.append(...all.filter(each => each.isChosen).flatMap(handlesOf));
  });
  const pick = kind => () => { tool = kind; chosen = null; render(); };
  const showTools = onChange(now => fill(tools,
    ["line", "zone"].map(kind => Object.assign(button(`Draw a ${kind}`, pick(kind)), { ariaPressed: kind === now }))));
  const showList = onChange((names, now) => fill(list, names.map(each =>
    Object.assign(button(each, () => { chosen = each; render(); }, ".region"), { ariaPressed: each === now }))));

  async function rename(was, kind, renamed) {
    if (await tryTo("shapes/put", { camera: name, kind, name: renamed, was })) chosen = renamed;
    render(Date.now());
  }
  const turn = shape => save({ ...shape, points: shape.points.toReversed() }, shape.name);
  const showPanel = onChange((own, kind, model, models) => fill(panel, own === null
    ? modelChoice("Model that labels each object, once it is taught", model, models, model => tryTo("cameras/model", { name, model }))
    : [
      el("label", {}, `Name of the ${kind}`, nameInput({ value: own, onchange: ({ target }) => rename(own, kind, target.value.normalize().trim()) })),
      el(".row", {}, kind === "line" && button("Turn the arrow", () => turn(shapes().get(own))),
        button("Delete", () => tryTo("shapes/remove", { camera: name, kind, name: own })), button("Done", pick(tool))),
    ]));

  let redrawn;
  function render(anew = redrawn) {
    const all = shapes(), [across, down] = live?.size ?? [4, 3];
    if (!all.has(chosen)) chosen = null;
    showShapes([...all.values()].map(each => ({ ...each, isChosen: each.name === chosen })), across / down);
    showTools(tool);
    showList([...all.keys()], chosen);
    if (!panel.matches(":active")) showPanel(chosen, all.get(chosen)?.kind, camera.model, site.models.map(each => each.name), redrawn = anew);
    hint.textContent = HINTS[tool];
    trouble.textContent = live ? troubleOf(live) ?? "" : "";
  }

  const next = el("a.next", { href: "#watch" }, "Next: watch it count");
  return Object.assign(el(".editor", {}, el("section.card", {}, tools, hint, trouble, view), el("section.card", {}, extras.finder, panel, next, list, extras.about)), {
    update(described, latest) {
      [camera, live] = [described, latest || null];
      if (live?.size) view.refresh();
      else if (!triedStill) view.refresh("api/still");
      triedStill = true;
      render();
    },
  });
}
