// One camera's card: its picture, with each region's answer as a colour on it and in words below it.
import { button, colourOf, el, fill, keyed, onChange, percent, place, tag, UNTAUGHT } from "./dom.js";
import { dated } from "./events.js";
import { picture, troubleOf } from "./picture.js";
import { address, request } from "./server.js";
import { tracksOn } from "./tracks.js";

export function cameraCard(name, { isTaught, onWrong, onDoubt }) {
  const view = picture(name, Boolean(onWrong)), status = el("span.status"), trouble = el("p.trouble");
  const accept = button("This view is right", () => request(address("accept-view", { camera: name }), {}).catch(() => {}), ".accept");
  const seen = el(".boxes.seen"), cropped = el("p.quiet.cropped");
  const markWrong = place => onWrong({ camera: name, ...place, shown: view.isOnScreen() ? view.shown : null });
  const doubts = el(".alerts");
  view.append(seen);
  const totals = tracksOn(view, onWrong && (track => markWrong({ track })));
  const headline = el(".headline"), tally = el(".tally"), list = el(".regions"), alerts = el(".alerts");
  const card = el("section.card.camera", {}, el(".title", {}, el("h2", {}, name), status), alerts, doubts, trouble, accept, tally, headline, view, totals, cropped, list);
  let chosen = null, last;

  const choose = region => () => { chosen = region; card.update(last); };
  const words = ({ label, score }) => label && tag(label, score && el("small", {}, ` ${score}`));

  const showBoxes = keyed(view.boxes, region => {
    const box = el(".box", { title: region, onclick: choose(region) });
    return Object.assign(box, { update: onChange(({ at, label, isChosen }) => {
      place(box, at);
      box.style.setProperty("--colour", colourOf(label ?? "unknown"));
      box.classList.toggle("chosen", isChosen);
      fill(box, label && el("span", {}, label));
    }) });
  });
  const showList = keyed(list, region => {
    const row = button("", choose(region), ".region");
    return Object.assign(row, { update: onChange(({ label, isChosen }) => {
      row.ariaPressed = isChosen;
      fill(row, el("span", {}, region), words({ label }));
    }) });
  });
  const showSeen = onChange(parts => {
    fill(seen, parts.map(at => { const part = el(""); place(part, at); return part; }));
    cropped.textContent = parts.length ? "The model sees only what is inside the dashed line." : "";
  });
  const showTally = onChange(counts => fill(tally, counts.map(([label, count]) => tag(label, el("b", {}, ` ${count}`)))));
  const showAlerts = onChange(active => fill(alerts, active.map(({ rule, region, zone, line, time, unix_time }) =>
    el("p.banner", { role: "alert" }, `Alert: ${[rule, region ?? zone ?? line].filter(Boolean).join(", ")}, since ${dated(unix_time ?? time)}`))));
  const showDoubts = onChange(reasons => fill(doubts, Object.entries(reasons).map(([model, why]) =>
    el("p.banner.title", {}, el("span", {}, `${model || "The model"} is worth a check. ${why}`), onDoubt && button("Check it", () => onDoubt(model))))));
  const answer = el("span.answer"), wrong = button("This is wrong", () => markWrong({ region: chosen }));
  headline.append(answer, ...onWrong ? [wrong] : []);

  function answerOf(result) {
    if (!result) return {};
    if (!isTaught(result.model)) return { label: UNTAUGHT };
    if (result.labels && !result.ood) return { label: [...result.labels].sort().join(" + ") || "none" };
    return result.ood && !result.spot ? { label: "unknown" } : { label: result.label, score: percent(result.score) };
  }

  card.update = camera => {
    last = camera;
    const problem = troubleOf(camera), regions = Object.entries(camera.regions);
    const results = new Map(camera.tracks || (problem && camera.status !== "ended") ? [] : camera.results.map(each => [each.region ?? null, each]));
    if (!Object.hasOwn(camera.regions, chosen)) chosen = regions[0]?.[0] ?? null;
    card.classList.toggle("online", !problem);
    status.textContent = camera.stale ? "stuck" : camera.status;
    trouble.textContent = problem ?? "";
    accept.hidden = !camera.view_change || camera.view_change === "frozen";
    card.classList.toggle("view-lost", Boolean(camera.view_change));

    const [across, down] = camera.size ?? [];
    const states = regions.map(([region, [x, y, width, height]]) => {
      const { label } = answerOf(results.get(region));
      const at = [x / across, y / down, width / across, height / down];
      return [region, { at, label, isChosen: regions.length > 1 && region === chosen }];
    });
    showBoxes(states);
    showSeen(Object.entries(camera.seen).map(([region, [x, y, width, height]]) => {
      const [left, top, wide, high] = new Map(states).get(region)?.at ?? [0, 0, 1, 1];
      return [left + x * wide, top + y * high, width * wide, height * high];
    }));
    showList(regions.length > 1 ? states : []);
    const isCounted = camera.tracks || (regions.length > 1 && camera.results.every(each => isTaught(each.model)));
    const counts = Object.entries(camera.counts), keepsZeros = !camera.tracks || counts.length < 5;
    showTally(isCounted ? counts.filter(([label, count]) => count || (keepsZeros && label !== "unknown")).sort() : []);
    totals.update(camera, !problem);
    showAlerts(camera.alerts);
    showDoubts(camera.worth_a_check);

    const result = results.get(chosen), said = answerOf(result);
    headline.hidden = !result;
    wrong.textContent = said.label === UNTAUGHT ? "Label this" : "This is wrong";
    fill(answer, chosen, words(said), result && el("small.quiet", {}, `${result.gear}, ${result.latency_ms.toFixed(1)} ms`));
    if (camera.size) view.refresh();
  };
  return card;
}
