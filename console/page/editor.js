// One camera's regions, on its picture and in a panel beside it. Each change is saved as it is made.
import { askName, nameInput } from "./dialogs.js";
import { button, el, fill, keyed, onChange, place } from "./dom.js";
import { dragBoxes, rounded, shifted } from "./dragging.js";
import { picture, troubleOf } from "./picture.js";
import { site, tryTo } from "./site.js";

const NUDGES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }, NUDGE = 0.004;

export function editor(name, extras) {
  const view = picture(name), trouble = el("p.trouble"), hint = el("p.quiet"), panel = el(".stack"), list = el(".regions");
  let camera, live, chosen = null, triedStill = false;
  const unsaved = new Map();  // boxes that are being dragged or saved, by region

  function regions() {
    const [across, down] = live?.full_size ?? [];
    const found = new Map(camera.regions.map(({ name, model, box }) => {
      const inPixels = Math.max(...box) >= 2;
      return [name, { model, box: inPixels ? box.map((each, at) => each / (at % 2 ? down : across)) : box }];
    }));
    for (const [name, box] of unsaved) found.set(name, { model: camera.model, ...found.get(name), box });
    return found;
  }

  function nextName(after = [...regions().keys()].at(-1) ?? "region 0") {
    const [, stem, digits] = after.match(/^(.*?)(\d{0,9})$/s), taken = regions();
    for (let number = +(digits || 1) + 1; ; number++) {
      const name = `${stem}${digits ? "" : " "}${String(number).padStart(digits.length, "0")}`;
      if (!taken.has(name)) return name;
    }
  }

  async function save(region, box, isNew, model) {
    unsaved.set(chosen = region, box);
    render();
    await tryTo("regions/put", { camera: name, name: region, was: isNew ? null : region, box, model });
    if (unsaved.get(region) === box) unsaved.delete(region);
    render();
  }
  async function change(values) {
    const was = chosen, { box } = regions().get(was), renamed = values.name ?? was;
    unsaved.set(chosen = renamed, box);  // so that a button which is pressed at once means the new name
    if (!await tryTo("regions/put", { camera: name, name: was, was, ...values }) && chosen === renamed) chosen = was;
    unsaved.delete(renamed);
    render(Date.now());
  }
  const remove = () => tryTo("regions/remove", { camera: name, name: chosen });
  const copy = () => {
    const { box, model } = regions().get(chosen), fits = box[0] + 2 * box[2] <= 1;
    save(nextName(chosen), rounded(shifted(box, fits ? box[2] : -0.02, fits ? 0 : 0.02)), true, model);
  };

  let dragged, isNew;
  dragBoxes(view.boxes, {
    grab(target) {
      document.activeElement.blur();
      chosen = target.closest(".box")?.region ?? null;
      [dragged, isNew] = [chosen ?? nextName(), chosen === null];
      render();
      return regions().get(chosen)?.box;
    },
    drag(box) { unsaved.set(chosen = dragged, box); render(); },
    drop(box) {
      view.boxes.focus({ preventScroll: true });
      if (box) return save(dragged, box, isNew);
      unsaved.delete(dragged);
      render();
    },
  });
  view.boxes.tabIndex = 0;
  view.boxes.onkeydown = event => {
    const nudge = NUDGES[event.key];
    if (chosen === null || !(nudge || event.key === "Delete")) return;
    event.preventDefault();
    if (nudge) save(chosen, rounded(shifted(regions().get(chosen).box, NUDGE * nudge[0], NUDGE * nudge[1])), false);
    else remove();
  };

  const showBoxes = keyed(view.boxes, region => {
    const corners = ["nw", "ne", "sw", "se"].map(corner => el(`i.${corner}`, { corner }));
    const box = el(".box", { region, title: region }, el("span", {}, region), corners);
    return Object.assign(box, { update: onChange(({ box: at, isChosen }) => {
      place(box, at);
      box.hidden = at.some(Number.isNaN);  // in pixels of a picture that has not come yet
      box.classList.toggle("chosen", isChosen);
    }) });
  });
  const showList = keyed(list, region => {
    const row = button(region, () => { chosen = region; render(); }, ".region");
    return Object.assign(row, { update: ({ isChosen }) => row.ariaPressed = isChosen });
  });
  const showPanel = onChange((region, model, models, hasRegions) => fill(panel, region === null ? [
    modelChoice(hasRegions ? "Model for new regions" : "Model for the whole picture", model, models,
      model => tryTo("cameras/model", { name, model })),
    el(".row", {}, button("Add a region", () => save(nextName(), [0.35, 0.35, 0.3, 0.3], true))),
  ] : [
    el("label", {}, "Region's name", nameInput({ value: region, onchange: event => change({ name: event.target.value.normalize().trim() }) })),
    modelChoice("Its model", model, models, model => change({ model })),
    el(".row", {}, button("Copy", copy), button("Delete", remove), button("Done", () => { chosen = null; render(); })),
  ]));

  let redrawn;
  function render(anew = redrawn) {
    const all = regions();
    if (!all.has(chosen)) chosen = null;
    const states = [...all].map(([region, { box }]) => [region, { box, isChosen: region === chosen }]);
    showBoxes(states);
    showList(states);
    // Not under a finger, whose tap would then miss its button.
    if (!panel.matches(":active")) showPanel(chosen, (all.get(chosen) ?? camera).model, site.models.map(each => each.name), all.size > 0, redrawn = anew);
    hint.textContent = all.size
      ? "Drag a box to move it, or a corner to resize it."
      : "Drag a box around each thing to watch. With no box, the whole picture is watched.";
    trouble.textContent = live ? troubleOf(live) ?? "" : "";
  }

  const next = el("a.next", { href: "#label" }, "Next: label some pictures");
  return Object.assign(el(".editor", {}, el("section.card", {}, hint, trouble, view), el("section.card", {}, extras.finder, panel, next, list, extras.about)), {
    update(described, latest) {
      [camera, live] = [described, latest || null];
      if (live?.size) view.refresh();
      else if (!triedStill) view.refresh("api/still");
      triedStill = true;
      render();
    },
  });
}

/** A model answers one question. Regions that are asked the same one share it, and its examples. */
export function modelChoice(title, current, models, pick) {
  const options = [...current === null ? [el("option", { disabled: true, selected: true }, "The site's own bundle")] : [],
    ...models.map(model => el("option", { selected: model === current, model }, model)), el("option", {}, "New model…")];
  async function onchange({ target }) {
    let { model } = target.selectedOptions[0];
    target.selectedIndex = Math.max(models.indexOf(current), 0);
    if (model === undefined) {
      model = await askName("New model", "A model answers one question, such as whether a door is open.", "", "Add");
      if (!model || !await tryTo("models/add", { name: model })) return;
    }
    pick(model.normalize());
  }
  return el("label", {}, title, el("select", { onchange }, options));
}
