// History: what a camera saw on a day, or in the week or month up to it.
import { inWords } from "./dialogs.js";
import { button, choice, el, fill } from "./dom.js";
import { eventTile } from "./events.js";
import { address, request } from "./server.js";
import { timelineCard } from "./timeline.js";
import { markGood, markWrong } from "./wrong.js";

const PAGE = 48, SPANS = [[1, "That day"], [7, "7 days up to it"], [30, "30 days up to it"]];

/** Days are the site's, so they travel as text. */
const shifted = (day, days) => new Date(Date.parse(day) + 86_400_000 * days).toISOString().slice(0, 10);

function lasted({ end, duration_s }) {
  const [size, unit] = [[86400, "days"], [3600, "h"], [60, "min"]].find(([size]) => duration_s >= 2 * size) ?? [1, "s"];
  return `${Math.round(duration_s / size)} ${unit}${end === null ? " so far" : ""}`;
}

export async function siteHistory(root, signal) {
  const filters = el("section.card.filters"), timeline = el(""), events = el("section.card");
  let contents;
  try {
    contents = await request("history/cameras");
  } catch (error) {
    contents = { cameras: [], problem: inWords(error) };
  }
  if (signal.aborted) return;
  if (!contents.cameras.length) {
    return fill(root, el("section.card.empty", {}, el("h2", {}, "No history yet"),
      el("p.quiet", {}, contents.problem ?? "It begins once a taught model answers.")));
  }
  const view = { camera: contents.cameras[0].name, day: contents.cameras[0].last_day, days: 1, region: null, label: null, newest: PAGE };
  let labels = [], turn = 0;

  const set = key => value => {
    Object.assign(view, { newest: PAGE }, key === "camera" && { region: null, label: null }, { [key]: value });
    refresh();
  };
  const query = more => Object.entries({
    from: shifted(view.day, 1 - view.days), to: shifted(view.day, 1), camera: view.camera, region: view.region, ...more,
  }).filter(([, value]) => value !== null);

  const day = el("input", { type: "date", required: true, onchange: () => day.value && set("day")(day.value) });
  const choices = el(".choices");
  fill(filters, el("label", {}, "Day", day), el(".row", {},
    ...[[-1, "Earlier"], [1, "Later"]].map(([way, text]) => button(text, () => set("day")(shifted(view.day, way * view.days))))), choices);

  function showFilters() {
    const all = (text, names) => [[null, text], ...names.map(name => [name])];
    day.value = view.day;
    const focused = [...choices.querySelectorAll("select")].indexOf(document.activeElement);
    fill(choices,
      el("label", {}, "Show", choice(SPANS, view.days, set("days"))),
      el("label", {}, "Camera", choice(contents.cameras.map(({ name }) => [name]), view.camera, set("camera"))),
      el("label", {}, "Region", choice(all("All", contents.cameras.find(each => each.name === view.camera).regions), view.region, set("region"))),
      el("label", {}, "Label", choice(all("All", [...new Set([...labels, view.label].filter(Boolean))]), view.label, set("label"))));
    choices.querySelectorAll("select")[focused]?.focus();
  }

  function showEvents(listed) {
    const download = (text, more) => el("a.next.lesser", { href: address("history", query({ label: view.label, format: "csv", ...more })), download: "" }, text);
    fill(events,
      el(".title", {}, el("h2", {}, "Events"), el(".row", {}, download("Download events"), download("Download hourly totals", { by: "hour" }))),
      listed.length ? el(".tiles.past", {}, listed.map(each => eventTile(each, each.start, lasted(each), { onWrong: markWrong, onGood: markGood }))) : el("p.quiet", {}, "None in that time."),
      listed.length === view.newest && button("Show more", () => set("newest")(view.newest + 2 * PAGE)));
  }

  async function refresh() {
    const own = ++turn;
    try {
      const [drawn, listed] = await Promise.all([
        request(address("history/timeline", query())), request(address("history", query({ label: view.label, newest: view.newest }))),
      ]);
      if (own !== turn) return;
      labels = Object.keys(drawn.counts);
      fill(timeline, timelineCard(drawn, view.label));
      showEvents(listed);
    } catch (error) {
      fill(timeline, el("p.notice.problem", { role: "alert" }, inWords(error)));
    }
    showFilters();
  }

  showFilters();
  fill(root, el(".stack", {}, filters, timeline, events));
  refresh();
}
