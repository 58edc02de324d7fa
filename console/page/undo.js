// Changes to a camera under Draw, each with the change that takes it back.
import { button } from "./dom.js";
import { tryTo } from "./site.js";

const steps = new Map();  // by camera, while the page is open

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
