// What a camera watches: fixed regions, or objects that motion or a detector finds.
import { choice, el, fill, onChange } from "./dom.js";
import { request } from "./server.js";

export function finder(name, { change }) {
  const root = el(".stack");
  let detectors = [], camera, refused = 0;

  async function set(detect, labels) {
    const step = (detect, labels) => ["cameras/detect", { name, detect, labels }];
    if (!await change(step(detect, labels), step(camera.detect, camera.detect_labels))) refused++;
    root.update(camera);
  }
  const labelsOf = detect => detectors.find(each => each.name === detect)?.labels ?? [];
  const pick = detect => set(detect, labelsOf(detect).includes("person") ? ["person"] : []);

  const show = onChange((detect, labels, names) => {
    const named = [...new Set([...names, detect])].filter(each => each && each !== "motion");
    const several = labels.length > 1 ? [[labels.join(", ")]] : [];
    const known = [...new Set([...labelsOf(detect), ...several.length ? [] : labels])].sort().map(label => [label]);
    fill(root,
      el("label", {}, "Watch", choice([[null, "Fixed places"], ["motion", "Anything that moves"], ...named.map(each => [each, `Objects, by ${each}`])], detect, pick)),
      known.length > 1 && el("label", {}, "Which objects", choice([["", "All"], ...several, ...known], labels.join(", "),
        label => set(detect, label === labels.join(", ") ? labels : [label].filter(Boolean)))),
      detect && el("small.quiet", {}, "To follow objects, every camera of the site is set to 7 frames a second or more."),
      detect === "motion" && el("small.quiet", {}, "For a belt or a quiet drive, and not for crowds. For people, put a detector's bundle in the site's folder."));
  });
  root.update = described => {
    camera = described;
    show(camera.detect, camera.detect_labels, detectors.map(each => each.name), refused);
  };
  request("api/detectors").then(answer => { detectors = answer.detectors; if (camera) root.update(camera); }, () => {});
  return root;
}
