// A model's pictures and their labels, with undo.
import { el, pinColours, store, stored } from "./dom.js";
import { address, request } from "./server.js";

export const thumbnail = (model, file, alt = "") =>
  el("img", { src: address("api/example", { model, file }), alt, loading: "lazy", draggable: false });

export const ANOMALY = "anomaly";

const byModel = new Map();

export function examplesOf(model) {
  if (!byModel.has(model)) byModel.set(model, new Examples(model));
  return byModel.get(model);
}

class Examples {
  files = new Map();  // by label; null is unlabelled, and false is discarded
  undoable = [];
  #movedTo = new Map();  // by a picture's first name here

  constructor(model) {
    this.model = model;
    // A class keeps its place, and so its key and colour, in this browser. One that has gone leaves null.
    this.places = stored(`classes ${model}`) ?? [];
  }

  get classes() { return this.places.filter(label => this.files.has(label) && label !== null); }

  /** Where a picture is now, whatever label it had under that name. A name that several have says nothing. */
  find(name) {
    const all = [...this.files].flatMap(([label, files]) => files.map(file => ({ file, label })));
    const file = all.some(each => each.file === name) ? name : this.#movedTo.get(name) ?? name;
    const bare = path => path.slice(path.indexOf("/")).replace(/-\d+(?=\.\w+$)/, ""), ending = file.slice(file.indexOf("/"));
    const alike = all.filter(each => each.file.endsWith(ending) || bare(each.file) === ending);
    return all.find(each => each.file === file) ?? (alike.length === 1 ? alike[0] : undefined);
  }

  of(label) { return this.files.get(label) ?? []; }

  /** The class of the good parts, where these examples make an inspector. */
  good() {
    const others = this.classes.filter(label => label.toLowerCase() !== ANOMALY);
    return others.length === 1 ? others[0] : null;
  }

  async load() {
    const [groups, discarded] = await Promise.all(["examples", "discarded"].map(route => request(address(`api/${route}`, { model: this.model }))));
    this.#hold([...groups.map(group => [group.label, group.files]), [false, discarded]]);
  }

  /** The class that a name means, as the server matches it: whatever its case, or its underscores for spaces. */
  classNamed(name) {
    const plain = text => text.normalize().toLowerCase().replaceAll("_", " ").trim().replace(/\s+/g, " ");
    return this.classes.find(each => plain(each) === plain(name)) ?? name.normalize();
  }

  async delete(files) {
    await request("api/delete", { model: this.model, files });
    this.undoable = this.undoable.map(step => step.filter(([file]) => !files.includes(file))).filter(step => step.length);
    await this.load();
  }

  /** `labels` pairs files with a label, null for none, or false to discard. They all had the label `from`. */
  async label(labels, from) {
    const moved = await this.#move(labels);
    this.undoable.push(Object.values(moved).map(file => [file, from]));
  }

  /** A step that is refused stays, to be tried again, less the pictures that have gone. */
  async undo() {
    const moved = await this.#move(this.undoable.at(-1)).catch(async error => {
      await this.load();
      const there = new Set([...this.files.values()].flat()), step = this.undoable.pop().filter(([file]) => there.has(file));
      if (step.length) this.undoable.push(step);
      throw error;
    });
    this.undoable.pop();
    // A picture that came back under another name is still the one that earlier steps mean.
    this.undoable = this.undoable.map(step => step.map(([file, label]) => [moved[file] ?? file, label]));
  }

  async #move(labels) {
    const moved = await request("api/label", { model: this.model, labels: Object.fromEntries(labels) });
    for (const [first, last] of this.#movedTo) this.#movedTo.set(first, moved[last] ?? last);
    for (const [file, now] of Object.entries(moved)) if (!this.#movedTo.has(file)) this.#movedTo.set(file, now);
    const files = new Map([...this.files].map(([label, files]) => [label, files.filter(file => !Object.hasOwn(moved, file))]));
    for (const [file, given] of labels.toReversed()) {
      const isRespelt = given && !files.get(this.classNamed(given))?.length;  // all of it has moved
      const label = given && (isRespelt ? given.normalize() : this.classNamed(given));
      (files.get(label) ?? files.set(label, []).get(label)).unshift(moved[file]);
    }
    this.#hold([...files]);
    return moved;
  }

  #hold(groups) {
    this.files = new Map(groups.filter(([, files]) => files.length));
    const { places } = this, added = [...this.files.keys()].filter(label => label && !this.places.includes(label));
    const gone = this.places.filter(label => label !== null && !this.files.has(label));
    const isRenamed = added.length === 1 && gone.length === 1;
    this.places = this.places.map(label => this.files.has(label) ? label : null);
    for (const label of added) {
      const free = isRenamed ? places.indexOf(gone[0]) : this.places.indexOf(null);
      this.places[free < 0 ? this.places.length : free] = label;
    }
    store(`classes ${this.model}`, this.places);
    pinColours(this.places);
  }
}
