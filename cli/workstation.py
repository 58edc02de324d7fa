"""Commands for the workstation. Each imports what it needs when called."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from ..bundle import UNTAUGHT
from ..core import GearshiftError, log
from ..runtime import inspect
from .options import Bundle, Json, Replace, given, numbers, show
from .tables import print_fit, print_gears


def demo(
    source: Annotated[str | None, Argument(help="A video, to run with ImageNet's classes.")] = None,
) -> None:
    """Teach a parking sensor on a drawn car park, and watch it keep up while the machine gets busy."""
    from .demo import demo

    demo(source)


def train(
    context: Context,
    images: Annotated[Path, Argument(help="Labelled images, one folder a class.")],
    out: Annotated[Path, Option(help="The network file to write, such as birds.safetensors.")],
    target: Annotated[Path | None, Option(help="Unlabelled images from the camera, to adapt to.")] = None,
    teacher: Annotated[
        str | None,
        Option(help="What labels the target: hf:NAME, timm:NAME or none. Default: hf:facebook/dinov2-small."),
    ] = None,
    tact: Annotated[
        str | None, Option(help="Learn TACT's answers on the target, to ignore light, colour or pose.")
    ] = None,
    backbone: Annotated[str, Option(help="timm:NAME.")] = "timm:resnet18.a1_in1k",
    frozen: Annotated[bool, Option("--frozen", help="Fit only heads: quick, and for any backbone.")] = False,
    soup: Annotated[bool, Option("--soup", help="With --frozen: the mean of SED's five heads.")] = False,
    steps: Annotated[int | None, Option(help="Training steps in all. Default: the preset's.")] = None,
    seed: int = 0,
    preset: Annotated[str, Option(help="default or paper.")] = "default",
    widths: Annotated[str | None, Option(help="Such as 1,0.75.")] = None,
    depths: Annotated[str | None, Option(help="Such as 1,0.5. Default with --frozen: 1,0.5,0.25.")] = None,
    resolutions: Annotated[
        str | None, Option(help="Default: 224,192,160,128; with --frozen, 96 and 64 too.")
    ] = None,
    learning_rate: Annotated[float | None, Option(help="Default: the preset's.")] = None,
    even_target: Annotated[
        bool, Option("--even-target", help="The target's classes are equally common.")
    ] = False,
    fit: Annotated[
        str | None, Option(help="squash (default) or pad see the whole picture, and crop its middle.")
    ] = None,
    flip: Annotated[bool, Option("--flip", help="Also learn from mirror images.")] = False,
) -> None:
    """Train a ladder of subnets with AnyDA. Repeat the command to resume it."""
    from ..training import train

    grid = {"widths": numbers("--widths", widths), "depths": numbers("--depths", depths)}
    train(**given(context, **grid, resolutions=numbers("--resolutions", resolutions, int)))
    log.info("Next: gearshift export %s --out BUNDLE --images DIR", shlex.quote(str(out)))


def export(
    context: Context,
    model: Annotated[
        str,
        Argument(
            help="timm:NAME, torchvision:NAME, hf:NAME, or a file: .onnx, .tflite, .zip or from `train`."
        ),
    ],
    out: Annotated[Path, Option(help="The bundle to write.")],
    resolutions: Annotated[str | None, Option(help="Such as 224,160 or 128x416.")] = None,
    depths: Annotated[
        str | None, Option(help="Also cut the backbone short, at these shares of its blocks: 0.25,0.5,1.")
    ] = None,
    images: Annotated[
        Path | None, Option(help="Images that check the model and rank its gears, one folder a class.")
    ] = None,
    weights: Annotated[Path | None, Option(help="Your checkpoint of a timm or torchvision model.")] = None,
    labels: Annotated[Path | None, Option(help="A file with the label of each output, in order.")] = None,
    classes: Annotated[
        Path | None, Option(help="Your own coarser classes: lines like 'cat: 281-285'.")
    ] = None,
    mean: Annotated[str | None, Option(help="One value or three, in 0-1 pixel units.")] = None,
    std: Annotated[str | None, Option(help="One value or three, in 0-1 pixel units.")] = None,
    fit: Annotated[str | None, Option(help="crop, squash or pad. Default: the model's own.")] = None,
    crop: Annotated[float | None, Option(help="The share of the short side kept, such as 0.875.")] = None,
    bgr: Annotated[bool, Option("--bgr", help="The model takes blue first, as Caffe's do.")] = False,
    output: Annotated[str | None, Option(help="Which of a file's outputs holds the scores.")] = None,
    fp16: Annotated[bool, Option(help="Also write each gear in half precision, for GPUs.")] = True,
    inspection: Annotated[bool, Option(help="Also give a starter the gears for inspecting parts.")] = True,
    multi_label: Annotated[
        bool | None, Option(help="Several labels can hold at once. Default: as the model says.")
    ] = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Turn a classifier or a detector into a bundle of gears."""
    from ..export import export

    sizes = None if resolutions is None else resolutions.split(",")
    parsed = {
        name: numbers(f"--{name}", text)
        for name, text in {"mean": mean, "std": std, "depths": depths}.items()
    }
    export(**given(context, resolutions=sizes, **parsed))
    show(report := inspect(out), as_json, print_gears)
    step = "collect %s SOURCE --out DIR" if UNTAUGHT in report["labels"] else "calibrate %s --images DIR"
    log.info(f"Next: gearshift {step}", shlex.quote(str(out)))


def calibrate(
    bundle: Bundle,
    images: Annotated[
        Path,
        Option(help="A few hundred images like the camera's, labelled or not. For a detector, also a video."),
    ],
    precision: Annotated[str, Option(help="int8, fp16 or int8,fp16.")] = "int8",
    max_drop: Annotated[float, Option(help="Points of accuracy that a new gear may lose.")] = 2.0,
    recall: Annotated[
        list[str] | None, Option(help="LABEL=0.99 finds that share of one class; off undoes it.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Add lower-precision gears to a bundle and, with labels, make every gear's scores honest."""
    from ..export import calibrate

    if recall and recall[1:]:
        raise GearshiftError("--recall takes one label. To find several, pool them with `export --classes`.")
    calibrate(bundle, images, precision=precision, max_drop=max_drop, recall=recall[0] if recall else None)
    show(inspect(bundle), as_json, print_gears)
    log.info("Next, on the device: gearshift build %s", shlex.quote(str(bundle)))


def fit_ood(
    context: Context,
    bundle: Bundle,
    images: Annotated[Path, Option(help="Frames of known things, from the camera itself if possible.")],
    method: Annotated[str, Option(help="auto, pds, birdm or knn.")] = "auto",
    false_alarms: Annotated[float, Option(help="The share of known frames that may be flagged.")] = 0.05,
    ood: Annotated[Path | None, Option(help="Examples of unknowns, to choose the settings with.")] = None,
    auxiliary: Annotated[Path | None, Option(help="BiRDM: any other images, unlabelled.")] = None,
    backbone: Annotated[str | None, Option(help="BiRDM's encoder. Default: timm:resnet18.a1_in1k.")] = None,
    as_json: Json = False,
) -> None:
    """Make a bundle flag unknown frames."""
    from ..export import fit_ood

    show(fit_ood(**given(context)), as_json, print_fit)
    log.info("Next: gearshift eval %s KNOWN_DIR --ood UNKNOWN_DIR", shlex.quote(str(bundle)))


def extract(
    context: Context,
    bundle: Bundle,
    gear: Annotated[str | None, Option(help="A name from `inspect`. Default with --triton: all.")] = None,
    out: Annotated[Path | None, Option(help="The .onnx file to write.")] = None,
    backend: Annotated[str, Option(help="tensorrt or cpu.")] = "tensorrt",
    triton: Annotated[Path | None, Option(help="Write a Triton model repository here instead.")] = None,
) -> None:
    """Write one gear, with LAME fused in, as a self-contained ONNX file; or all of them for Triton."""
    from ..export import extract

    extract(**given(context))
    log.info("Wrote %s: BGR uint8 `image` in, each class's probability out.", out or triton)


COMMANDS = {
    "demo": demo,
    "train": train,
    "export": export,
    "calibrate": calibrate,
    "fit-ood": fit_ood,
    "extract": extract,
}
