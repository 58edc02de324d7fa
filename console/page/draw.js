// Step one: cameras, and the regions, lines and zones on each.
import { changedCamera, newCamera } from "./camera_forms.js";
import { askIfSure } from "./dialogs.js";
import { button, el, fill, keyed, onChange } from "./dom.js";
import { editor } from "./editor.js";
import { finder } from "./finder.js";
import { poll } from "./server.js";
import { shapeEditor } from "./shape_editor.js";
import { site, tryTo, whenSiteChanges } from "./site.js";
import { undoable } from "./undo.js";

const NEW = Symbol("a new camera");
let chosen = null;

export function draw(root, signal) {
  const tabs = el(".row"), body = el("");
  let current, extras, latest = {}, changing = null;  // the camera whose form is open
  root.append(el(".stack", {}, tabs, body));

  function choose(name) {
    chosen = name;
    changing = null;
    refresh();
  }
  const showTabs = keyed(tabs, name => {
    const tab = button(name === NEW ? "Add a camera" : name, () => choose(name));
    return Object.assign(tab, { update: isChosen => tab.ariaPressed = isChosen });
  });
  const showBody = onChange((name, hasTracks, source, isChanging) => {
    current = extras = null;
    if (isChanging) return fill(body, changedCamera(changing, choose)).querySelector("input").focus();
    if (name === null) return fill(body, newCamera(choose));
    const change = () => { changing = { name, source }; refresh(); }, steps = undoable(name);
    const about = el(".stack", {}, el("small.quiet", {}, source), el(".row", {}, button("Change camera", change), button("Remove camera", () => remove(name))));
    extras = { finder: finder(name, steps), about, steps };
    fill(body, current = (hasTracks ? shapeEditor : editor)(name, extras));
  });

  function refresh() {
    const names = (site.cameras ?? []).map(camera => camera.name);
    if (chosen !== NEW && !changing && !names.includes(chosen)) chosen = names[0] ?? null;
    const name = chosen === NEW ? null : chosen, camera = site.cameras?.find(each => each.name === name);
    showTabs(names.length ? [...names, NEW].map(each => [each, each === chosen]) : []);
    if (changing) return showBody(name, false, null, true);
    showBody(name, Boolean(camera?.detect), camera?.source, false);
    extras?.finder.update(camera);
    current?.update(camera, Object.hasOwn(latest, name) ? latest[name] : null);
  }
  addEventListener("keydown", event => {
    if (event.key === "z" && (event.ctrlKey || event.metaKey) && !event.target.closest("input, dialog")) extras?.steps.undo();
  }, { signal });
  whenSiteChanges(refresh, signal);
  poll("latest", 500, signal, answer => { latest = answer; refresh(); });
}

async function remove(name) {
  if (await askIfSure(`Remove ${name}?`, "Its regions go with it, and Undo cannot bring it back. Examples, models and history stay.", "Remove")) {
    tryTo("cameras/remove", { name });
  }
}
