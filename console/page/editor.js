// One camera's regions, on its picture and in a panel beside it. Each change is saved as it is made.
import { showProblem } from "./dialogs.js";
import { button, counted, el, form, keyed, onChange, place } from "./dom.js";
import { boxAround, clamped, cornersOf, HOW_TO_DRAG, LEAST_PIXELS, nudgeOf, onDrag, shifted } from "./dragging.js";
import { editorFrame, nameField } from "./editor_frame.js";
import { atCorners, handles } from "./handles.js";
import { modelChoice } from "./model_choice.js";
import { baysIn } from "./row.js";
import { Refusal } from "./server.js";
import { drawShapes } from "./shapes.js";

const EDGE_PIXELS = 8, MOST_BAYS = 256;

/** The `count` names that follow `after` and are not taken. */
function namesAfter(after, taken, count = 1) {
  const [, stem, digits] = after.match(/^(.*?)(\d{0,9})$/s), names = [];
  for (let number = +(digits || 1) + 1; names.length < count; number++) {
    const name = `${stem}${digits ? "" : " "}${String(number).padStart(digits.length, "0")}`;
    if (!taken.has(name)) names.push(name);
  }
  return names;
}

const withCorner = (box, place, point) => boxAround([cornersOf(box)[(place + 2) % 4], point]);
const tidy = box => boxAround(cornersOf(box));

export function editor(name, extras) {
  const { change } = extras.steps, unsaved = new Map();  // regions that are being dragged or saved; null while one goes
  let camera, live, chosen = null, row = null;  // the corners of a row that is being split
  let hasHandles = false;  // not just after it is drawn, when the next drag is for its neighbour

  function regions() {
    const [across, down] = live?.full_size ?? [];
    // One that is being renamed keeps its place in the list, or a tap there would land on its neighbour.
    const newName = was => [...unsaved].find(([, region]) => region?.was === was)?.[0] ?? was;
    const saved = camera.regions.map(({ name, model, box }) =>
      [newName(name), { model, box: Math.max(...box) >= 2 ? box.map((each, at) => each / (at % 2 ? down : across)) : box }]);
    return new Map([...new Map([...saved, ...unsaved])].filter(([, region]) => region));
  }
  const nextName = (after = [...regions().keys()].at(-1) ?? "region 0") => namesAfter(after, regions())[0];

  function choose(region, withHandles = true) {
    chosen = region;
    hasHandles = withHandles;
    row = null;
    render();
  }

  /** Shows the regions as they are to be, until the server has answered. */
  async function save(expected, step, back) {
    for (const [region, value] of expected) unsaved.set(region, value);
    render();
    await change(step, back);
    for (const [region, value] of expected) if (unsaved.get(region) === value) unsaved.delete(region);
    render();
  }
  function replace(gone, added) {
    const before = gone.map(region => ({ name: region, model: regions().get(region).model, box: tidy(regions().get(region).box) }));
    const step = (remove, add) => ["regions/replace", { camera: name, remove, add }];
    const expected = new Map([...gone.map(region => [region, null]), ...added.map(({ name, ...region }) => [name, region])]);
    return save(expected, step(gone, added), step(added.map(each => each.name), before));
  }
  function add(region, box, model = camera.model) {
    replace([], [{ name: region, box, model }]);
    choose(region, false);
  }
  function alter(was, { name: renamed = was, ...values }, before = regions().get(was)) {
    const earlier = { ...values.box && { box: tidy(before.box) }, ...values.model && { model: before.model } };
    if (renamed !== was && (!renamed || regions().has(renamed))) return showProblem(new Refusal("Each region needs a name of its own."));
    if (chosen === was) chosen = renamed;
    return save(new Map([[was, null], [renamed, { ...before, ...values, was }]]),
      ["regions/put", { camera: name, was, name: renamed, ...values }], ["regions/put", { camera: name, was: renamed, name: was, ...earlier }]);
  }
  function remove() {
    if (chosen !== null) replace([chosen], []);
  }
  function copy() {
    const { box, model } = regions().get(chosen), fits = box[0] + 2 * box[2] <= 1;
    add(nextName(chosen), tidy(shifted(box, fits ? [box[2], 0] : [-0.02, 0.02])), model);
  }

  const count = el("input", { type: "number", min: 2, max: MOST_BAYS, value: 10, required: true, oninput: () => render() });
  const bays = () => row && count.checkValidity() ? baysIn(row, count.valueAsNumber, view.clientWidth / view.clientHeight) : [];
  function split() {
    const boxes = bays(), { model } = regions().get(chosen), first = /\d$/.test(chosen) ? [chosen] : [];
    const names = [...first, ...namesAfter(first[0] ?? `${chosen} 0`, regions(), boxes.length - first.length)];
    replace([chosen], boxes.map((box, at) => ({ name: names[at], box, model })));
    choose(null);
    view.boxes.focus({ preventScroll: true });
  }
  function beginSplit() {
    row = cornersOf(regions().get(chosen).box);
    render();
    count.select();
  }

  const named = nameField((was, renamed) => renamed !== was && alter(was, { name: renamed }));
  const itsModel = modelChoice(model => alter(chosen, { model })), splitButton = el("button.primary");
  const usualModel = modelChoice(model => change(["cameras/model", { name, model }], ["cameras/model", { name, model: camera.model ?? model }]));
  const panels = {
    none: el(".stack", {}, usualModel),
    region: el(".stack", {}, named, itsModel,
      el(".row", {}, button("Split into bays", beginSplit), button("Copy", copy), button("Delete", remove), button("Done", () => choose(null)))),
    row: el("", {}, Object.assign(form(split, el("label", {}, "How many bays", count),
      el(".row", {}, splitButton, button("Cancel", () => choose(chosen)))), { className: "stack" })),
  };
  const addButton = button("Add a region", () => {
    add(nextName(), [0.35, 0.35, 0.3, 0.3]);
    choose(chosen);
    view.boxes.focus();
  });
  const next = el("a.next", { href: "#label" }, "Next: label some pictures");
  const frame = editorFrame(name, extras, {
    tools: addButton, panel: Object.values(panels), next, choose, remove,
    render(described, latest) { [camera, live] = [described, latest]; render(); },
  });
  const { view } = frame, drawn = el(".drawn"), outline = el(".shapes.outline-of-row");
  const corners = handles(({ place }, point) => {
    if (!row) return alter(chosen, { box: withCorner(regions().get(chosen).box, place, point) });
    row[place] = point;
    render();
  });
  Object.assign(view.boxes, { tabIndex: 0, role: "group", ariaLabel: "Regions. The arrow keys move the chosen one." }).append(drawn, outline, corners);

  /** The smallest, so that one inside another can be reached. A `margin` in pixels leaves out the edges. */
  function regionAt(point, area, margin) {
    const holds = box => [area.width, area.height].every((pixels, axis) => {
      const edge = Math.min(margin / pixels, 0.3 * box[axis + 2]);
      return point[axis] >= box[axis] + edge && point[axis] <= box[axis] + box[axis + 2] - edge;
    });
    const size = ([, { box }]) => box[2] * box[3];
    return [...regions()].filter(([, { box }]) => holds(box)).sort((one, other) => size(one) - size(other))[0]?.[0] ?? null;
  }

  function dragInRow(handle) {
    const before = [...row];
    const move = point => { if (handle) row[handle.place] = clamped(point); render(); };
    return { move, cancel() { row = before; render(); }, drop() {}, tap() {} };
  }

  onDrag(view.boxes, (start, { handle }, area) => {
    if (row) return dragInRow(handle);
    const held = handle ? chosen : regionAt(start, area, EDGE_PIXELS), before = regions().get(held), region = held ?? nextName();
    const earlier = chosen, boxTo = point => handle ? withCorner(before.box, handle.place, point)
      : before ? tidy(shifted(before.box, [point[0] - start[0], point[1] - start[1]])) : boxAround([start, point]);
    const cancel = () => { unsaved.delete(region); choose(earlier, hasHandles); };
    return {
      move(point) {
        unsaved.set(region, { model: camera.model, ...before, box: boxTo(point) });
        choose(region, Boolean(before));
      },
      drop() {
        const { box } = unsaved.get(region), isMove = before && !handle;
        if (!isMove && Math.min(box[2] * area.width, box[3] * area.height) < LEAST_PIXELS) cancel();
        else if (before) alter(region, { box }, before);
        else add(region, box);
      },
      cancel,
      tap: () => choose(regionAt(start, area, 0)),
    };
  });
  view.boxes.onkeydown = event => {
    if (chosen === null || row || !nudgeOf(event)) return;
    event.preventDefault();
    alter(chosen, { box: tidy(shifted(regions().get(chosen).box, nudgeOf(event))) });
  };

  const showBoxes = keyed(drawn, region => {
    const box = typeof region === "string" ? el(".box", { title: region }, el("span", {}, region)) : el(".box.bay");
    return Object.assign(box, { update: onChange(({ at, isChosen }) => {
      place(box, at);
      box.hidden = at.some(Number.isNaN);  // in pixels of a picture that has not come yet
      box.classList.toggle("chosen", Boolean(isChosen));
    }) });
  });
  const showOutline = onChange(points => drawShapes(outline, points ? [{ kind: "zone", points, isChosen: true }] : []));

  function render() {
    const all = regions();
    if (!all.has(chosen)) chosen = row = null;
    const own = all.get(chosen), planned = bays(), mode = row ? "row" : own ? "region" : "none";
    const shown = [...all].filter(([region]) => !row || region !== chosen).map(([region, { box }]) => [region, { at: box, isChosen: region === chosen }]);
    showBoxes([...shown, ...planned.map((at, number) => [number, { at }])]);
    showOutline(row);
    corners.update(atCorners(row ?? (own && hasHandles ? cornersOf(own.box) : [])));
    frame.showList([...all.keys()], chosen);
    for (const [key, panel] of Object.entries(panels)) panel.hidden = key !== mode;
    next.hidden = Boolean(row);
    usualModel.update(all.size ? "Model for new regions" : "Model for the whole picture", camera.model);
    if (own) named.update("Region's name", chosen);
    if (own) itsModel.update("Its model", own.model);
    Object.assign(splitButton, { disabled: !planned.length, textContent: planned.length ? `Make ${counted(planned.length, "bay")}` : "Make bays" });
    frame.hint.textContent = row ? "Drag the four corners onto those of the row, and say how many bays it has."
      : all.size ? `${HOW_TO_DRAG} for one more, or inside a box to move it. Choose a box to resize it, or to split a row into bays.`
      : `${HOW_TO_DRAG} a box around each thing to watch, or around a whole row. With no box, the whole picture is watched.`;
  }
  return frame;
}
