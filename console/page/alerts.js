// Alerts: the site's rules, and a form that tries one on last week before it is saved.
import { askIfSure, inWords, nameInput } from "./dialogs.js";
import { button, choice, counted, el, fill, form, onChange } from "./dom.js";
import { poll, request } from "./server.js";
import { edit, tryTo } from "./site.js";

const KINDS = [["label", "A label holds"], ["at_least", "At least so many have a label"],
  ["at_most", "At most so many have a label"], ["offline", "The camera is offline"]];
const PLACES = { region: undefined, zone: undefined, line: undefined, direction: undefined, within: undefined };

function described(rule) {
  const bounds = [["at least", rule.at_least], ["at most", rule.at_most]].filter(([, count]) => count !== undefined);
  const count = bounds.map(each => each.join(" ")).join(" and "), who = [count, rule.label ?? (count ? "" : "anything")].filter(Boolean).join(" ");
  const subject = rule.offline ? "offline" : rule.line ? `${who} crossing ${rule.line} ${rule.direction ?? "either way"}`
    : rule.zone ? `${who} in ${rule.zone}` : `${count ? `${count} are` : `${rule.region ?? "anything"} is`} ${rule.label}`;
  return [`${rule.camera ?? "Any camera"}: ${subject}`, rule.within && `within ${rule.within}`,
    rule.for && `for ${rule.for}`, rule.between && `between ${rule.between}`, rule.days && `on ${rule.days}`].filter(Boolean).join(", ");
}

/** Shows in `line` how often it would have fired, or what is wrong with it. */
async function tryOut(line, name, rule) {
  const turn = line.turn = Symbol();
  const [words, isProblem] = await request("api/rules/try", { name, rule }).then(
    ({ alerts }) => [alerts === null ? "There is no history to try it on yet." : `In the last 7 days it would have fired ${counted(alerts, "time")}.`, false],
    error => [inWords(error), true]);
  if (turn !== line.turn) return;
  line.textContent = words;
  line.className = isProblem ? "problem" : "quiet";
}

function ruleForm(cameras, given, onDone) {
  const rule = { ...given?.rule ?? { camera: cameras[0].name, for: "10m" } }, preview = el("p", { role: "status" }), subject = el(".filters");
  const name = nameInput({ value: given?.name ?? "", disabled: Boolean(given) });
  let kind = rule.offline ? "offline" : ["at_least", "at_most"].find(key => key in rule) ?? "label", waiting;

  const set = key => value => {
    rule[key] = value === "" || value === null ? undefined : value;
    clearTimeout(waiting);
    waiting = setTimeout(() => tryOut(preview, name.value.trim() || "new", rule), 300);
  };
  const text = (key, placeholder) => el("input", { value: rule[key] ?? "", placeholder, oninput: ({ target }) => set(key)(target.value.trim()) });
  const wait = text("for", "");

  function setKind(next) {
    const count = rule[kind] ?? 1;
    Object.assign(rule, { at_least: undefined, at_most: undefined, offline: undefined }, next === "offline" ? PLACES : { region: undefined, within: undefined });
    kind = next;
    if (kind !== "label") rule[kind] = kind === "offline" || (Number.isInteger(count) ? count : 1);
    showSubject();
  }

  /** What the file says stays on offer, however it is spelt, so that saving changes nothing by itself. */
  function showSubject() {
    const regions = cameras.filter(each => each.name === (rule.camera ?? each.name)).flatMap(each => each.regions);
    const offered = (names, own) => [...new Set([...names, own])].filter(each => each !== undefined && each !== null).map(each => [each]);
    const labels = regions.filter(each => each.name === (rule.region ?? each.name)).flatMap(each => each.labels);
    const again = key => value => { if (key === "camera") Object.assign(rule, PLACES); set(key)(value); showSubject(); };
    const own = cameras.filter(each => each.name === (rule.camera ?? each.name));
    const places = ["zone", "line"].flatMap(key => offered(own.flatMap(each => each[`${key}s`]), rule[key]).map(([name]) => [`${key} ${name}`, `${key === "zone" ? "In" : "Crossing"} ${name}`]));
    const place = ["zone", "line"].filter(key => rule[key] !== undefined).map(key => `${key} ${rule[key]}`)[0] ?? null;
    const setPlace = value => {
      Object.assign(rule, PLACES, value && { [value.slice(0, 4)]: value.slice(5) }, value?.startsWith("line") && { for: undefined });
      wait.value = rule.for ?? "";
      showSubject();
    };
    const isKept = labels.includes(rule.label) || (given && rule.label === given.rule.label) || (place && rule.label === undefined);
    set("label")(kind === "offline" ? null : isKept ? rule.label ?? (place ? null : labels[0]) : labels[0]);
    wait.placeholder = kind === "offline" ? "1m" : "at once";
    const titleOf = control => control?.closest("label")?.firstChild.textContent, focused = subject.contains(document.activeElement) && titleOf(document.activeElement);
    fill(subject,
      el("label", {}, "Camera", choice([[null, "Any"], ...offered(cameras.map(each => each.name), rule.camera)], rule.camera ?? null, again("camera"))),
      el("label", {}, "When", choice(KINDS, kind, setKind)),
      kind.startsWith("at_") && el("label", {}, "How many", el("input", {
        type: "number", min: 0, required: true, value: rule[kind], oninput: ({ target }) => target.value && set(kind)(target.valueAsNumber),
      })),
      kind === "label" && regions.some(each => each.name) &&
        el("label", {}, "Region", choice([[null, "Any"], ...offered(regions.map(each => each.name), rule.region)], rule.region ?? null, again("region"))),
      kind !== "offline" && places.length > 0 && el("label", {}, "Where", choice([[null, "Anywhere"], ...places], place, setPlace)),
      rule.line && el("label", {}, "Direction", choice([[null, "Either"], ["in"], ["out"]], rule.direction ?? null, set("direction"))),
      kind.startsWith("at_") && el("label", {}, "Within", text("within", rule.line ? "10s" : "at once")),
      kind !== "offline" && el("label", {}, "Label", choice([...place ? [[null, "Any"]] : [], ...offered(labels, rule.label)], rule.label ?? null, set("label"))));
    [...subject.querySelectorAll("select")].find(each => titleOf(each) === focused)?.focus();
  }

  showSubject();
  const save = () => edit("rules/put", { name: name.value.trim(), rule, is_new: !given }).then(onDone, error => {
    Object.assign(preview, { turn: null, textContent: inWords(error), className: "problem" });
  });
  return el("section.card", {}, Object.assign(form(save,
    el("h2", {}, given ? "Change the rule" : "A new rule"), el("label", {}, "Name", name), subject,
    el(".filters", {}, el("label", {}, "For", wait), el("label", {}, "Between", text("between", "22:00-06:00")),
      el("label", {}, "On days", text("days", "mon-fri"))),
    preview, el(".row", {}, el("button.primary", {}, "Save rule"), button("Cancel", onDone)),
  ), { className: "stack" }));
}

export function alerts(root, signal) {
  const list = el(".stack"), editor = el("");
  let cameras = [];
  const close = () => fill(editor, button("Add a rule", () => open(null), ".primary"));
  const open = given => cameras.length && fill(editor, ruleForm(cameras, given, close)).querySelector(":is(input, select):enabled").focus();
  const remove = async name => await askIfSure(`Remove ${name}?`, "Its past alerts stay in the history.", "Remove") && tryTo("rules/remove", { name });

  const show = onChange(rules => fill(list, rules.map(each => {
    const often = el("p");
    tryOut(often, each.name, each.rule);
    return el("section.card", {},
      el(".title", {}, el("h2", {}, each.name), each.active ? el("b.problem", {}, "Alert now") : el("span.good", {}, "Quiet")),
      el("p", {}, described(each.rule)), often,
      el(".row", {}, button("Change", () => open(each)), button("Remove", () => remove(each.name))));
  })));
  root.append(el(".stack.rules", {},
    el("p.quiet", {}, "A rule raises an alert, which shows under Watch and goes to Home Assistant, a webhook and the history."), list, editor));
  poll("api/rules", 1000, signal, answer => {
    cameras = answer.cameras;
    if (!editor.firstChild) close();
    show(answer.rules);
  });
}
