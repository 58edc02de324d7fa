// Adding a camera, and changing one. An address is tried before it is saved.
import { inWords, nameInput } from "./dialogs.js";
import { button, el, form } from "./dom.js";
import { newModel } from "./model_choice.js";
import { edit, site, workOn } from "./site.js";

const ADDRESSES = "rtsp:// or http:// for a network camera, /dev/video0 for USB, csi://0 on a Jetson, or a video in the site's folder.";

const addressInput = properties => el("input", { autocomplete: "off", autocapitalize: "off", spellcheck: false, ...properties });

function cameraForm(action, send, fields, ...others) {
  const problem = el("p.problem", { role: "alert" }), submit = el("button.primary", {}, action);
  async function onSubmit() {
    Object.assign(submit, { disabled: true, textContent: "Trying it…" });
    problem.textContent = "";
    await send().catch(error => problem.textContent = inWords(error));
    Object.assign(submit, { disabled: false, textContent: action });
  }
  return Object.assign(form(onSubmit, fields, problem, el(".row", {}, submit, others)), { className: "card narrow" });
}

/** A name for its own model that no other has. */
function freeName(name) {
  for (let number = 1; ; number++) {
    const free = number > 1 ? `${name} ${number}` : name;
    if (!site.models.some(each => each.name === free)) return free;
  }
}

export function newCamera(onAdded) {
  const name = nameInput({ placeholder: "garage" }), models = (site.models ?? []).map(each => each.name);
  const source = addressInput({ required: true, placeholder: "rtsp://user:password@192.168.1.20/stream" });
  const model = el("select", { required: true }, el("option", { value: "" }, "Choose…"), el("option", {}, "A new model, for another question"),
    models.map(each => el("option", { model: each }, each)));

  async function add() {
    const added = name.value.normalize().trim(), picked = model.selectedOptions[0].model ?? freeName(added);
    await edit("cameras/add", { name: added, source: source.value, model: picked });
    workOn(picked);
    onAdded(added);
  }
  return cameraForm("Add camera", add, [
    el("h2", {}, "Add a camera"),
    el("p.quiet", {}, "Then draw a box, label a few dozen pictures, and it tells you what it sees there."),
    el("label", {}, "Name", name),
    el("label", {}, "Address or device", source),
    el("small.quiet", {}, ADDRESSES),
    models.length > 0 && el("label", {}, "Which model answers for it", model),
  ], fromPhotos());
}

export const fromPhotos = () => button("Start from photos", async () => {
  const name = await newModel();
  if (name) workOn(name, "#label");
});

export function changedCamera({ name: was, source: shown }, onDone) {
  const name = nameInput({ value: was }), source = addressInput({ placeholder: shown });
  const password = el("input", { type: "password", autocomplete: "new-password" });
  async function save() {
    const renamed = name.value.normalize().trim();
    await edit("cameras/change", { was, name: renamed, source: source.value, password: password.value });
    onDone(renamed);
  }
  return cameraForm("Save camera", save, [
    el("h2", {}, `Change ${was}`),
    el("p.quiet", {}, "It keeps its regions, rules and history. What you leave empty stays as it is. A new name makes a new device in Home Assistant, and raises active alerts again."),
    el("label", {}, "Name", name),
    el("label", {}, "New address, with its user and password", source),
    el("label", {}, "Or only a new password", password),
  ], button("Cancel", () => onDone(was)));
}
