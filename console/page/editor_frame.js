// What the editors of regions and of lines and zones share: the picture, the list, and the field for a name.
import { nameInput } from "./dialogs.js";
import { button, el, keyed } from "./dom.js";
import { picture, troubleOf } from "./picture.js";

export function editorFrame(name, { finder, about, steps }, { tools, panel, next, choose, remove, render }) {
  const view = picture(name), hint = el("p.quiet"), trouble = el("p.trouble"), list = el(".regions");
  const root = el(".editor", {},
    el("section.card", {}, el(".title", {}, el(".row", {}, tools), steps.control), view, hint, trouble),
    el("section.card", {}, finder, panel, next, list, about));
  let hasTriedStill = false;
  root.onkeydown = event => { if (event.key === "Delete" && !event.target.closest("input, select")) remove(); };

  const showList = keyed(list, each => {
    const row = button(each, () => choose(each), ".region");
    return Object.assign(row, { update: isChosen => row.ariaPressed = isChosen });
  });
  return Object.assign(root, {
    view, hint,
    showList: (names, chosen) => showList(names.map(each => [each, each === chosen])),
    update(camera, live) {
      if (live?.size) view.refresh();
      else if (!hasTriedStill) view.refresh("api/still");
      hasTriedStill = true;
      trouble.textContent = (live && troubleOf(live)) ?? "";
      render(camera, live);
    },
  });
}

/** What is typed goes to the thing that it was typed for, even if another has been chosen by then. */
export function nameField(rename) {
  const title = el("span"), input = nameInput({ onchange: () => rename(owner, input.value.normalize().trim()) });
  let owner = null;
  return Object.assign(el("label", {}, title, input), { update(text, name) {
    title.textContent = text;
    if (name !== owner || document.activeElement !== input) input.value = owner = name;
  } });
}
