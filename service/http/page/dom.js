// Making elements. Names and labels are the user's text, so they only ever enter the page as text nodes.

/** el("button.primary", { onclick }, "Teach"). Children that are null or false are left out. */
export function el(kind, properties, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = Object.assign(document.createElement(tag || "div"), properties);
  element.classList.add(...classes);
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter(child => child || child === 0));
  return element;
}

export const button = (text, onclick, kind = "") => el(`button${kind}`, { type: "button", onclick }, text);

export const form = (submit, ...children) =>
  el("form", { onsubmit: event => { event.preventDefault(); submit(); } }, ...children);

/** Keeps one child for each key, in order. `make(key)` gives an element with an `update(value)` method. */
export function keyed(parent, make) {
  const children = new Map();
  return entries => {
    const wanted = new Map(entries);
    for (const [key, child] of children) if (!wanted.has(key) && children.delete(key)) child.remove();
    let next = parent.firstChild;
    for (const [key, value] of wanted) {
      if (!children.has(key)) children.set(key, make(key));
      const child = children.get(key);
      if (child === next) next = next.nextSibling;
      else parent.insertBefore(child, next);
      child.update(value);
    }
  };
}

/** Calls `draw` only with values other than last time's, so that typing and tapping are not disturbed. */
export function onChange(draw) {
  let last;
  return (...values) => {
    if (last !== (last = JSON.stringify(values))) draw(...values);
  };
}

export function place(element, [x, y, width, height]) {
  const share = part => `${100 * part}%`;
  Object.assign(element.style, { left: share(x), top: share(y), width: share(width), height: share(height) });
}

const COLOURS = ["#4cc2ff", "#ffb454", "#6fdd8b", "#e98aff", "#ff8080", "#f2ea6a", "#5ee3d2", "#b0a4ff"];
const GREY = "#c8cdd5";
export const UNTAUGHT = "not taught yet";

/** Colours in the order that names turn up, so that the first few differ most. */
export function palette(colours) {
  const given = new Map();
  return name => given.get(name) ?? given.set(name, colours[given.size % colours.length]).get(name);
}

const ofLabels = palette(COLOURS), pinned = new Map(Object.entries(stored("colours") ?? {}));
export const colourOf = label => label === "unknown" || label === UNTAUGHT ? GREY : pinned.get(label) ?? ofLabels(label);

/** Each label keeps the colour of its place, on every page. An empty place is null. */
export function pinColours(labels) {
  labels.forEach((label, place) => label !== null && pinned.set(label, COLOURS[place % COLOURS.length]));
  store("colours", Object.fromEntries(pinned));
}

export function stored(key) { return JSON.parse(localStorage.getItem(key)); }
export function store(key, value) { localStorage.setItem(key, JSON.stringify(value)); }

export function tag(label, more, colour = colourOf(label)) {
  const element = el("span.tag", {}, label, more);
  element.style.setProperty("--colour", colour);
  return element;
}

export const percent = share => `${Math.round(100 * share)}%`;

export const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;

/** A select from [value, text] pairs. The text may be left out. */
export function choice(options, chosen, onchange) {
  const values = options.map(([value]) => value);
  return el("select", { onchange: ({ target }) => onchange(values[target.selectedIndex]) },
    options.map(([value, text]) => el("option", { selected: value === chosen }, text ?? value)));
}
