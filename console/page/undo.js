// Changes to a camera under Draw, each with the change that takes it back.
import { button } from "./dom.js";
import { tryTo, whenSiteChanges } from "./site.js";

const steps = new Map();  // by camera, while the page is open
let known = [];

// A step names its camera and models. Once one has gone, it would fail, or change a namesake.
whenSiteChanges(site => {
  const names = ["cameras", "models"].flatMap(kind => (site[kind] ?? []).map(each => `${kind} ${each.name}`));
  if (known.some(name => !names.includes(name))) for (const own of steps.values()) own.length = 0;
  known = names;
});

export function undoable(camera) {
  if (!steps.has(camera)) steps.set(camera, []);
  const own = steps.get(camera), control = button("Undo", undo);
  let work = Promise.resolve();
  const inTurn = action => work = work.then(action).finally(() => control.disabled = !own.length);
  control.disabled = !own.length;

  function undo() {
    inTurn(async () => own.length && await tryTo(...own.at(-1)) && own.pop());
  }
  /** Whether it worked. Both are a route and its body. */
  const change = (step, back) => inTurn(async () => await tryTo(...step) && own.push(back) > 0);
  return { control, undo, change };
}
