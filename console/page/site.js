// What /api/site last said, and changes to it.
import { showProblem } from "./dialogs.js";
import { onChange } from "./dom.js";
import { poll, request } from "./server.js";

export let site = null;

const changes = new EventTarget();
let queue = Promise.resolve(), edited = 0;

function take(answer) {
  // While the file cannot be read, the page keeps what it knew.
  site = { ...answer, cameras: answer.cameras ?? site?.cameras, models: answer.models ?? site?.models };
  changes.dispatchEvent(new Event("change"));
}

export function whenSiteChanges(listener, signal) {
  const tell = onChange(listener);
  changes.addEventListener("change", () => tell(site), { signal });
  if (site) tell(site);
}

export const modelNamed = name => site.models?.find(each => each.name === name);

/** The model that Label, Teach and Check are about. */
export function currentModel() {
  const names = (site.models ?? []).map(each => each.name);
  return names.find(name => name === sessionStorage.getItem("model")) ?? names[0];
}

export function workOn(model, page = location.hash) {
  sessionStorage.setItem("model", model);
  location.hash = page;
  dispatchEvent(new Event("modelchange"));
}

export const isWatched = model =>
  site.has_frigate || site.cameras.some(camera => (camera.regions.length ? camera.regions : [camera]).some(each => each.model === model));

/** In the order that they were asked for. A refusal is thrown. */
export function edit(route, body) {
  const done = queue.then(async () => {
    edited = Infinity;
    try {
      take(await request(`api/${route}`, body));
    } finally {
      edited = performance.now();
    }
  });
  queue = done.catch(() => {});
  return done;
}

/** Whether it worked. A refusal is shown. */
export const tryTo = (route, body) => edit(route, body).then(() => true, showProblem);

poll("api/site", 700, new AbortController().signal, (answer, asked) => asked > edited && take(answer));
