// Step one: cameras, and the regions, lines and zones on each.
import { askIfSure, inWords, nameInput } from "./dialogs.js";
import { button, el, fill, form, onChange } from "./dom.js";
import { editor } from "./editor.js";
import { finder } from "./finder.js";
import { shapeEditor } from "./shape_editor.js";
import { poll } from "./server.js";
import { edit, site, tryTo, whenSiteChanges } from "./site.js";

const NEW = Symbol("a new camera");
let chosen = null;

export function draw(root, signal) {
  const tabs = el(".row"), body = el("");
  let current, extras, latest = {};
  root.append(el(".stack", {}, tabs, body));

  const choose = name => () => { chosen = name; refresh(); };
  const showTabs = onChange(names => fill(tabs, names.length > 0 && [
    ...names.map(name => Object.assign(button(name, choose(name)), { ariaPressed: name === chosen })),
    Object.assign(button("Add a camera", choose(NEW)), { ariaPressed: chosen === NEW }),
  ]));
  const showBody = onChange((name, hasTracks, source) => {
    const about = el(".title", {}, el("small.quiet", {}, source), button("Remove camera", () => remove(name)));
    extras = name === null ? null : { finder: finder(name), about };
    current = extras && (hasTracks ? shapeEditor : editor)(name, extras);
    fill(body, current ?? newCamera(added => choose(added)()));
  });

  function refresh() {
    const names = (site.cameras ?? []).map(camera => camera.name);
    if (chosen !== NEW && !names.includes(chosen)) chosen = names[0] ?? null;
    const name = chosen === NEW ? null : chosen;
    showTabs(names, name);
    const camera = site.cameras?.find(each => each.name === name);
    showBody(name, Boolean(camera?.detect), camera?.source);
    extras?.finder.update(camera);
    current?.update(camera, Object.hasOwn(latest, name) && latest[name]);
  }
  whenSiteChanges(refresh, signal);
  poll("latest", 500, signal, answer => { latest = answer; refresh(); });
}

async function remove(name) {
  if (await askIfSure(`Remove ${name}?`, "Its regions go with it. Examples and models stay.", "Remove")) {
    tryTo("cameras/remove", { name });
  }
}

function newCamera(onAdded) {
  const name = nameInput({ placeholder: "garage" }), problem = el("p.problem", { role: "alert" });
  const source = el("input", { required: true, autocomplete: "off", autocapitalize: "off", spellcheck: false, placeholder: "rtsp://user:password@192.168.1.20/stream" });
  const add = el("button.primary", {}, "Add camera");

  async function submit() {
    Object.assign(add, { disabled: true, textContent: "Trying it…" });
    problem.textContent = "";
    await edit("cameras/add", { name: name.value, source: source.value })
      .then(() => onAdded(name.value.normalize().trim()), error => problem.textContent = inWords(error));
    Object.assign(add, { disabled: false, textContent: "Add camera" });
  }
  return Object.assign(form(
    submit,
    el("h2", {}, "Add a camera"),
    el("p.quiet", {}, "Then draw a box, label a few dozen pictures, and it tells you what it sees there."),
    el("label", {}, "Name", name),
    el("label", {}, "Address or device", source),
    el("small.quiet", {}, "rtsp:// or http:// for a network camera, /dev/video0 for USB, csi://0 on a Jetson, or a video in the site's folder."),
    problem, add,
  ), { className: "card narrow" });
}
