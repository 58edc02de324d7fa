"""Whether every gear's answers and scores can be trusted. About half an hour.

Name parts to run only those: car-park, heads, int8.
"""

from pathlib import Path

import numpy as np
import parking
from common import MODEL, TINY, WORK, data, in_turns, report, resnet18_bundle, run_parts, sized

from gearshift.bundle.reader import Bundle
from gearshift.calibration.dataset import Dataset
from gearshift.calibration.scores import run_graph, run_on, session_of
from gearshift.calibration.temperature import calibration_error
from gearshift.export import calibrate, export
from gearshift.runtime import Classifier

BAYS = dict(list(parking.bays().items())[::4])
LATER = parking.photos(later=True)[:: sized(1, 20)]
OCCUPIED = 1


def car_park() -> None:
    """Every fourth bay on the later days, with the times in the frames' names.

    The operating point moves no score, so the plain answers can be read from the same run.
    """
    truth = np.array([[parking.table("truth.csv")[photo.name][bay] for bay in BAYS] for photo in LATER])
    known, occupied = truth != "", truth == "occupied"
    changed = np.vstack([known[:1] & False, known[1:] & known[:-1] & (occupied[1:] != occupied[:-1])])
    rarer = known & (occupied == (occupied[known].mean() < 0.5))
    print(f"{known.sum()} crops, {rarer.sum()} of the rarer class, {changed.sum()} just after a change")
    answers = {}
    for gear in Bundle(parking.bundle()).manifest.gears:
        with Classifier(parking.bundle(), gear=gear.name, regions=BAYS, adapt="stream") as classifier:
            results = list(classifier.stream(*LATER))
        raw, adapted, said = (
            np.reshape(column, truth.shape)
            for column in zip(
                *(
                    (
                        abs(1 - each.raw_index - each.raw_score),
                        dict(each.top)["occupied"],
                        each.index == OCCUPIED,
                    )
                    for each in results
                ),
                strict=True,
            )
        )
        answers[gear.name] = raw > 0.5
        right = [(each > 0.5) == occupied for each in (raw, adapted)]
        errors = [
            calibration_error(np.maximum(p, 1 - p)[known], hits[known])
            for p, hits in zip((raw, adapted), right, strict=True)
        ]
        gains = [100 * (right[1][part].mean() - right[0][part].mean()) for part in (known, rarer, changed)]
        same = (answers[gear.name] == answers[f"{gear.stem}-fp32"]).mean()
        report(
            f"{gear.name}: accuracy; agreement with FP32",
            f"{right[0][known].mean():.1%}; {same:.1%}",
            "within 1 point",
        )
        report("  calibration error, raw and adapted", f"{errors[0]:.1%}, {errors[1]:.1%}", "5%")
        report(
            "  the adapter's gain: overall, rarer class, after a change",
            ", ".join(f"{each:+.1f}" for each in gains),
            "-0.5",
        )
        found, alarms = said[occupied].mean(), said[known & ~occupied].mean()
        report(
            f"  --recall occupied={parking.RECALL}: found; false alarms",
            f"{found:.1%}; {alarms:.1%}",
            "98%; 10% on the best",
        )


def heads() -> None:
    """The rival is a logistic regression on the gear's own features, with a cross-validated penalty."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV

    bundle = Bundle(parking.bundle())
    earlier, later = (
        Dataset.scan(folder).labelled(bundle.manifest.labels)
        for folder in (
            parking.training_crops(),
            parking.crops("parking-later", parking.photos(later=True)[:: sized(20, 200)]),
        )
    )
    for gear in (each for each in bundle.manifest.gears if each.size[0] in (224, 128, 64)):
        graph, framing = bundle.graph_file(gear.name, "cpu").path, bundle.manifest.framing
        learnt, features, probs = (
            run_on(graph, images.pictures(), gear.size, framing, output)
            for images, output in ((earlier, "features"), (later, "features"), (later, "probs"))
        )
        own = (
            GridSearchCV(LogisticRegression(max_iter=500), {"C": np.logspace(-4, 4, 5)})
            .fit(learnt, earlier.truth())
            .score(features, later.truth())
        )
        ours = np.mean(probs.argmax(1) == later.truth())
        report(f"{gear.name}: its head; one fitted for it alone", f"{ours:.1%}; {own:.1%}", "within 1 point")


def easy_bundle() -> Path:
    if TINY:
        return resnet18_bundle()
    if not (folder := WORK / "imagenette.bundle").exists():
        export(f"timm:{MODEL}", partial := folder.with_suffix(".partial"), resolutions=[224, 128])
        calibrate(partial, data("imagenette_val"))
        partial.rename(folder)
    return folder


def int8() -> None:
    """Calibrated on ten easy classes, and tested on 714."""
    bundle = Bundle(easy_bundle())
    manifest = bundle.manifest
    wide = Dataset.scan(data("imagenet_val_wide")).labelled(manifest.labels, manifest.class_ids)
    for gear in (each for each in manifest.gears if each.precision == "int8"):
        graphs = [
            (f"{gear.stem}-fp32", "cpu"),
            *((gear.name, form) for form in bundle.graph(gear.name).forms),
        ]
        sessions = [session_of(bundle.graph_file(name, form).path, form) for name, form in graphs]
        pictures = [picture for picture, _ in wide.resized(gear.size, manifest.framing)]
        outputs = [run_graph(session, pictures, "probs")[0] for session in sessions]
        for (name, form), probs in zip(graphs, outputs, strict=True):
            right, same = probs.argmax(1) == wide.truth(), probs.argmax(1) == outputs[0].argmax(1)
            figure = f"{same.mean():.1%}; {right.mean():.1%}; {calibration_error(probs.max(1), right):.1%}"
            report(
                f"{name}, {form}: agreement; accuracy; calibration error", figure, "95%; within 1 point; 5%"
            )
        feed = {"image": pictures[0][None]}
        ms = in_turns({at: lambda each=sessions[at], feed=feed: each.run(None, feed) for at in (0, 1)})
        report(f"{gear.name} against FP32", f"{ms[0] / ms[1]:.2f}x", "1.8x")


if __name__ == "__main__":
    run_parts(car_park, heads, int8)
