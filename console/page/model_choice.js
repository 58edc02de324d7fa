// A model answers one question. Regions that are asked the same one share it, and its examples.
import { askName } from "./dialogs.js";
import { el, fill, onChange } from "./dom.js";
import { site, tryTo } from "./site.js";

/** Its name, if one was made. */
export async function newModel() {
  const name = await askName("New model", "A model answers one question, such as whether a door is open.", "", "Add");
  return name && await tryTo("models/add", { name }) ? name.normalize() : null;
}

export function modelChoice(pick) {
  const title = el("span"), select = el("select", { onchange });
  let current;
  async function onchange() {
    const { model } = select.selectedOptions[0];
    select.selectedIndex = [...select.options].findIndex(option => option.model === current);
    const picked = model ?? await newModel();
    if (picked) pick(picked);
  }
  const show = onChange((text, chosen, models) => {
    current = chosen;
    title.textContent = text;
    fill(select, chosen === null && el("option", { disabled: true, selected: true, model: null }, "The site's own bundle"),
      models.map(model => el("option", { selected: model === chosen, model }, model)), el("option", {}, "New model…"));
  });
  return Object.assign(el("label", {}, title, select), { update: (text, chosen) => show(text, chosen, site.models.map(each => each.name)) });
}
