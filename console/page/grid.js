// Pictures to select among. Only those that the user has scrolled to are made.
import { el, fill, keyed, onChange, percent, tag } from "./dom.js";
import { thumbnail } from "./examples.js";

const PAGE = 120;

export function grid(model, onSelect) {
  const tiles = el(".tiles"), end = el(".end"), selected = new Set();
  let files = [], guesses = {}, shown = PAGE, anchor;

  function click(file, event) {
    const ends = [files.indexOf(file), files.indexOf(anchor)];
    if (event.shiftKey && ends[1] >= 0) files.slice(Math.min(...ends), Math.max(...ends) + 1).forEach(each => selected.add(each));
    else if (!selected.delete(file)) selected.add(file);
    anchor = file;
    render();
  }
  const show = keyed(tiles, file => {
    const caption = el("figcaption");
    const tile = el("button.tile", { type: "button", onclick: event => click(file, event) }, thumbnail(model, file, file), caption);
    return Object.assign(tile, { update: onChange(({ isSelected, guess }) => {
      tile.ariaPressed = isSelected;
      caption.hidden = !guess;
      fill(caption, guess && (guess.unknown ? tag("unknown") : el("span", {}, tag(guess.label), el("small.quiet", {}, ` ${percent(guess.score)}`))));
    }) });
  });
  /** One tile is a stop for the Tab key, and the arrow keys lead to the others. */
  const setStop = tile => { for (const each of tiles.children) each.tabIndex = each === tile ? 0 : -1; };
  tiles.addEventListener("focusin", ({ target }) => setStop(target));
  tiles.onkeydown = event => {
    const columns = getComputedStyle(tiles).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    const next = step && tiles.children[[...tiles.children].indexOf(event.target) + step];
    if (next) { event.preventDefault(); next.focus(); }
  };

  function render() {
    const hadFocus = tiles.contains(document.activeElement);
    show(files.slice(0, shown).map(file => [file, { isSelected: selected.has(file), guess: guesses[file] }]));
    if (!tiles.contains(document.activeElement)) setStop(tiles.firstChild);
    if (hadFocus && !tiles.contains(document.activeElement)) tiles.firstChild?.focus({ preventScroll: true });
    onSelect();
  }
  const more = new IntersectionObserver(([{ isIntersecting }]) => {
    if (!isIntersecting || shown >= files.length) return;
    shown += PAGE;
    render();
    more.unobserve(end);  // so that it reports again if the end is still near
    more.observe(end);
  }, { rootMargin: "600px" });
  more.observe(end);

  return Object.assign(el(".grid", {}, tiles, end), {
    selected,
    update(newFiles, newGuesses, fromTheTop) {
      [files, guesses] = [newFiles, newGuesses];
      const present = new Set(files);
      for (const file of selected) if (!present.has(file)) selected.delete(file);
      if (fromTheTop) shown = PAGE;
      render();
    },
    select(chosen) {
      selected.clear();
      for (const file of chosen) selected.add(file);
      render();
    },
  });
}
