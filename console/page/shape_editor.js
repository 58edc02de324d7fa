// The lines and zones of a camera that follows objects. Each change is saved as it is made.
import { button, el, onChange } from "./dom.js";
import { clamped, cornersOf, HOW_TO_DRAG, nudgeOf, onDrag } from "./dragging.js";
import { editorFrame, nameField } from "./editor_frame.js";
import { atCorners, handles } from "./handles.js";
import { modelChoice } from "./model_choice.js";
import { drawShapes, middleOf } from "./shapes.js";

const HINTS = {
  line: `${HOW_TO_DRAG} across the floor where people or things pass. The arrow points the way in.`,
  zone: `${HOW_TO_DRAG} over the floor to count who stays there. Then drag its corners, or a dot between them for one more.`,
};
const FIRST_POINTS = { line: [[0.3, 0.5], [0.7, 0.5]], zone: cornersOf([0.3, 0.3, 0.4, 0.4]).map(clamped) };

function moved(points, by) {
  const shift = [0, 1].map(axis => {
    const along = points.map(point => point[axis]);
    return Math.min(Math.max(by[axis], -Math.min(...along)), 1 - Math.max(...along));
  });
  return points.map(([x, y]) => clamped([x + shift[0], y + shift[1]]));
}

const withHandleAt = (points, handle, point) => points.toSpliced(handle.place, handle.isNew ? 0 : 1, clamped(point));

function handlesOf({ kind, points }) {
  const between = (point, place) => ({ point: middleOf([point, points[(place + 1) % points.length]]), place: place + 1, isNew: true });
  return [...kind === "zone" ? points.map(between) : [], ...atCorners(points)];
}

export function shapeEditor(name, extras) {
  const { change } = extras.steps, unsaved = new Map();  // shapes that are being dragged or saved; null while one goes
  const newNames = new Map();
  let camera, live, chosen = null, tool = "line";

  function shapes() {
    const size = live?.full_size ?? [Infinity, Infinity];
    // One that is being renamed keeps its place in the list, or a tap there would land on its neighbour.
    const saved = camera.shapes.map(each => [newNames.get(each.name) ?? each.name, Math.max(...each.points.flat()) < 2 ? each
      : { ...each, points: each.points.map(([x, y]) => [x / size[0], y / size[1]]) }]);
    return new Map([...new Map([...saved, ...unsaved])].filter(([, shape]) => shape));
  }
  function nextName() {
    for (let number = 1; ; number++) if (!shapes().has(`${tool} ${number}`)) return `${tool} ${number}`;
  }
  function choose(shape) {
    chosen = shape;
    render();
  }

  /** Either may be missing, for a shape that is made or deleted. */
  async function save(before, after) {
    const step = (from, to) => to ? ["shapes/put", { camera: name, ...to, was: from?.name ?? null }]
      : ["shapes/remove", { camera: name, kind: from.kind, name: from.name }];
    const expected = new Map([[before?.name, null], [after?.name, after]].filter(([key]) => key !== undefined));
    for (const [key, shape] of expected) unsaved.set(key, shape);
    if (before && after) newNames.set(before.name, after.name);
    choose(after?.name ?? null);
    await change(step(before, after), step(after, before));
    newNames.delete(before?.name);
    for (const [key, shape] of expected) if (unsaved.get(key) === shape) unsaved.delete(key);
    render();
  }
  const alter = (values, shape = shapes().get(chosen)) => save(shape, { ...shape, ...values });
  const remove = () => chosen !== null && save(shapes().get(chosen), null);

  const named = nameField((was, renamed) => renamed !== was && alter({ name: renamed }, shapes().get(was)));
  const model = modelChoice(model => change(["cameras/model", { name, model }], ["cameras/model", { name, model: camera.model ?? model }]));
  const turn = button("Turn the arrow", () => alter({ points: shapes().get(chosen).points.toReversed() }));
  const panel = el(".stack", {}, named, el(".row", {}, turn, button("Delete", remove), button("Done", () => choose(null))));
  const tools = ["line", "zone"].map(kind => Object.assign(button(`Draw a ${kind}`, () => { tool = kind; choose(null); }), { kind }));
  const addButton = button("Add one", () => { save(null, { name: nextName(), kind: tool, points: FIRST_POINTS[tool] }); surface.focus(); });
  const frame = editorFrame(name, extras, {
    tools: [...tools, addButton], panel: [model, panel], next: el("a.next", { href: "#watch" }, "Next: watch it count"), choose, remove,
    render(described, latest) { [camera, live] = [described, latest]; render(); },
  });
  const surface = frame.view.boxes, layer = el(".shapes");
  const corners = handles((handle, point) => alter({ points: withHandleAt(shapes().get(chosen).points, handle, point) }));
  Object.assign(surface, { tabIndex: 0, role: "group", ariaLabel: "Lines and zones. The arrow keys move the chosen one." }).append(layer, corners);

  onDrag(surface, (start, target) => {
    const { handle } = target, touched = handle ? chosen : target.closest("g")?.shapeName ?? null, earlier = chosen;
    const before = touched === chosen ? shapes().get(chosen) : undefined, shape = before ?? { name: nextName(), kind: tool };
    const pointsTo = now => handle ? withHandleAt(before.points, handle, now)
      : before ? moved(before.points, [now[0] - start[0], now[1] - start[1]])
      : (tool === "line" ? [start, now] : [start, [now[0], start[1]], now, [start[0], now[1]]]).map(clamped);
    return {
      move(point) { unsaved.set(shape.name, { ...shape, points: pointsTo(point) }); choose(shape.name); },
      drop: () => save(before, unsaved.get(shape.name)),
      cancel() { unsaved.delete(shape.name); choose(earlier); },
      tap: () => choose(touched),
    };
  });
  surface.onkeydown = event => {
    if (chosen === null || !nudgeOf(event)) return;
    event.preventDefault();
    alter({ points: moved(shapes().get(chosen).points, nudgeOf(event)) });
  };

  const showShapes = onChange((all, shape) => drawShapes(layer, all, shape));
  function render() {
    const all = shapes(), [across, down] = live?.size ?? [4, 3];
    if (!all.has(chosen)) chosen = null;
    const own = all.get(chosen);
    showShapes([...all.values()].map(each => ({ ...each, caption: each.name, isChosen: each === own })), across / down);
    corners.update(own ? handlesOf(own) : []);
    frame.showList([...all.keys()], chosen);
    for (const each of tools) each.ariaPressed = each.kind === tool;
    model.update("Model that labels each object, once it is taught", camera.model);
    if (own) named.update(`Name of the ${own.kind}`, chosen);
    model.hidden = Boolean(own);
    panel.hidden = !own;
    turn.hidden = own?.kind !== "line";
    frame.hint.textContent = HINTS[tool];
  }
  return frame;
}
