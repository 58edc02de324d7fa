// The console's frame: its pages, the model that they work on, and news of the site.
import { alerts } from "./alerts.js";
import { fromPhotos } from "./camera_forms.js";
import { check } from "./check.js";
import { choice, el, fill, onChange } from "./dom.js";
import { draw } from "./draw.js";
import { siteHistory } from "./history.js";
import { label } from "./label.js";
import { logOut } from "./server.js";
import { currentModel, modelNamed, site, whenSiteChanges, workOn } from "./site.js";
import { teach } from "./teach.js";
import { watch } from "./watch.js";
import { markGood, markWrong } from "./wrong.js";

const main = document.querySelector("main");
const STEPS = { draw, label, teach, watch: watchSite, check, history: siteHistory, alerts };
const OF_A_MODEL = ["label", "teach", "check"];
let leave = new AbortController();

function watchSite(root, signal) {
  const isTaught = name => modelNamed(name)?.is_taught ?? true;
  watch(root, signal, { isTaught, onWrong: markWrong, onGood: markGood, onDoubt: model => workOn(model, "#check") });
}

const showStep = onChange((step, model, isReady) => {
  leave.abort();
  leave = new AbortController();
  for (const link of document.querySelectorAll(".steps a")) link.ariaCurrent = link.hash === `#${step}` ? "page" : null;
  fill(main);
  if (isReady) STEPS[step](main, leave.signal, model);
  else fill(main, el("section.card.empty", {}, el("h2", {}, "Nothing here yet"),
    el(".row", {}, el("a.next", { href: "#draw" }, site.cameras?.length ? "Add a model under Draw" : "Add a camera"), OF_A_MODEL.includes(step) && fromPhotos())));
});

const showModels = onChange((names, chosen) => {
  const holder = document.querySelector("#model"), hadFocus = holder.contains(document.activeElement);
  fill(holder, names.length > 0 && el("label.beside", {}, "Model", choice(names.map(name => [name]), chosen, name => workOn(name))));
  if (hadFocus) holder.querySelector("select")?.focus();
});

const showNotices = onChange((problem, starter) => fill(
  document.querySelector("#notices"),
  problem && el("p.notice.problem", { role: "alert" }, `The site does not run as it is written. ${problem}`),
  starter && el("p.notice", {}, starter.advice ?? "Getting the starting model ready. That takes a few minutes, and you can draw or upload photos meanwhile.",
    starter.advice && el("code", {}, starter.command)),
));

function refresh() {
  if (!site) return;
  const models = site.models ?? [], asked = location.hash.slice(1), hasCameras = site.cameras?.length !== 0 || site.has_frigate;
  const step = Object.hasOwn(STEPS, asked) ? asked : hasCameras && models.some(each => each.is_taught) ? "watch" : "draw";
  if (asked !== step) history.replaceState(null, "", `#${step}`);
  const isOfAModel = OF_A_MODEL.includes(step), model = isOfAModel ? currentModel() : null;
  document.querySelector("[href='#check']").classList.toggle("marked", models.some(each => each.worth_a_check));
  showNotices(site.problem, site.starter);
  showModels(isOfAModel ? models.map(each => each.name) : [], model);
  showStep(step, model, isOfAModel ? models.length > 0 : step === "draw" || step === "history" || hasCameras);
}

whenSiteChanges(refresh, new AbortController().signal);
addEventListener("hashchange", refresh);
addEventListener("modelchange", refresh);
document.querySelector("#log-out").onclick = logOut;
