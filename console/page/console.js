// The console's frame: its pages, the model that they work on, and news of the site.
import { alerts } from "./alerts.js";
import { el, fill, onChange } from "./dom.js";
import { draw } from "./draw.js";
import { siteHistory } from "./history.js";
import { label } from "./label.js";
import { modelNamed, site, whenSiteChanges } from "./site.js";
import { teach } from "./teach.js";
import { watch } from "./watch.js";
import { markGood, markWrong } from "./wrong.js";

const main = document.querySelector("main");
const STEPS = { draw, label, teach, watch: watchSite, history: siteHistory, alerts };
let model = sessionStorage.getItem("model"), leave = new AbortController();

function watchSite(root, signal) {
  const isTaught = name => modelNamed(name)?.is_taught ?? true;
  const isWorthShowing = event => {
    if (event.model) return isTaught(event.model);
    const camera = site.cameras?.find(each => each.name === event.camera);
    if (!camera) return site.has_frigate;
    return isTaught((camera.regions.find(each => each.name === event.region) ?? camera).model);
  };
  watch(root, signal, { isTaught, isWorthShowing, onWrong: markWrong, onGood: markGood });
}

const showStep = onChange((step, model, isReady) => {
  leave.abort();
  leave = new AbortController();
  for (const link of document.querySelectorAll(".steps a")) link.ariaCurrent = link.hash === `#${step}` ? "page" : null;
  fill(main);
  if (isReady) STEPS[step](main, leave.signal, model);
  else fill(main, el("section.card.empty", {}, el("h2", {}, "Nothing here yet"),
    el("a.next", { href: "#draw" }, site.cameras?.length ? "Add a model under Draw" : "Add a camera")));
});

const showModels = onChange((names, chosen) => {
  const onchange = event => { sessionStorage.setItem("model", model = names[event.target.selectedIndex]); refresh(); };
  const options = names.map(name => el("option", { selected: name === chosen }, name));
  fill(document.querySelector("#model"), names.length > 0 && el("label.beside", {}, "Model", el("select", { onchange }, options)));
});

const showNotices = onChange((problem, starter) => fill(
  document.querySelector("#notices"),
  problem && el("p.notice.problem", { role: "alert" }, `The site does not run as it is written. ${problem}`),
  starter && el("p.notice", {}, starter.advice ?? "Getting the starting model ready. That takes a few minutes, and you can draw meanwhile.",
    starter.advice && el("code", {}, starter.command)),
));

function refresh() {
  if (!site) return;
  const names = (site.models ?? []).map(each => each.name), asked = location.hash.slice(1);
  const step = Object.hasOwn(STEPS, asked) ? asked : site.models?.some(each => each.is_taught) ? "watch" : "draw";
  if (asked !== step) history.replaceState(null, "", `#${step}`);
  if (!names.includes(model)) model = names.find(name => name === sessionStorage.getItem("model")) ?? names[0];
  const needsModel = step === "label" || step === "teach";
  showNotices(site.problem, site.starter);
  showModels(needsModel ? names : [], model);
  showStep(step, needsModel ? model : null, needsModel ? names.length > 0 : step === "draw" || step === "history" || site.cameras?.length !== 0 || site.has_frigate);
}

whenSiteChanges(refresh, new AbortController().signal);
addEventListener("hashchange", refresh);
