"""`train`: labelled images, and perhaps a camera's unlabelled ones, become a network file."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import timm
import torch
from msgspec.structs import replace

from ..bundle import size_name
from ..calibration.card import Card
from ..calibration.dataset import Dataset, class_folders
from ..calibration.heads import fit_head
from ..core import GearshiftError, StrPath, digest_of, log, printable
from ..runtime.inference.adapters import adapter_of
from . import sed
from .anyda.checkpoint import Checkpoint
from .anyda.elastic import Grid, check_elastic
from .anyda.ladder import Ladder
from .anyda.outside_teacher import NONE, full_name
from .anyda.recipe import PRESETS, Recipe
from .batches import Batches
from .cluster import join_cluster
from .frozen import Frozen, depths_for, fit_heads_at, sizes_for, takes_any_size
from .net_file import Net, is_net, save_net
from .pretrained import BACKBONE, load_pretrained, timm_name
from .tact_adapt import adapt_with_tact

WHOLE = "squash"  # the fit, unless another is asked for


def train(
    images: StrPath,
    out: StrPath,
    *,
    target: StrPath | None = None,
    teacher: str | None = None,
    tact: str | None = None,
    backbone: str = BACKBONE,
    frozen: bool = False,
    soup: bool = False,
    steps: int | None = None,
    seed: int = 0,
    preset: str = "default",
    widths: Sequence[float] | None = None,
    depths: Sequence[float] | None = None,
    resolutions: Sequence[int] | None = None,
    learning_rate: float | None = None,
    even_target: bool = False,
    fit: str | None = None,
    flip: bool = False,
) -> None:
    """Train a ladder of subnets on `images` (one folder a class), adapted to the unlabelled `target`.

    A frozen `teacher` gives the target its pseudo-labels: by default DINOv2, or "none".
    With `frozen`, fit only a head for each of `depths` and `resolutions`.
    With `soup` too, each is the mean of SED's heads.
    With `tact`, such as "colour", fit those heads, then let the backbone learn TACT's answers on `target`.
    The network sees each picture whole, squashed, unless `fit` is "pad" or "crop". With `flip`, a ladder
    also learns from mirror images. An unfinished ladder resumes from its checkpoint beside `out`.
    """
    out = Path(out)
    recipe = _recipe(preset, steps, learning_rate, widths=widths, depths=depths, resolutions=resolutions)
    recipe = replace(recipe, even_target=even_target)
    if frozen and (target or widths):
        raise GearshiftError(
            "--frozen fits only heads, so it cannot adapt to a --target or train narrower subnets. "
            "Drop one or the other."
        )
    if soup and not frozen:
        raise GearshiftError("--soup averages heads on a frozen backbone. Add --frozen.")
    if frozen and (steps or learning_rate or even_target or flip or preset != "default"):
        log.warning(
            "--frozen takes no steps, so --steps, --learning-rate, --preset, --flip and --even-target "
            "do nothing."
        )
    Card("").with_fit(fit or WHOLE)  # a mistake is refused before the download
    if preset == "paper":
        fit = fit or "crop"
        flip = True
    if tact is not None:
        adapter_of("tact", augment=tact)
        if not target or widths or depths or teacher or preset != "default":
            raise GearshiftError(
                "--tact adapts one whole backbone, so it needs a --target, "
                "and takes no --widths, --depths, --teacher or --preset."
            )
    if teacher not in (None, NONE) and not (target and recipe.propagate):
        raise GearshiftError("--teacher labels a --target, and only in the default preset. Drop it.")
    _check_destination(out)
    is_ladder = not (frozen or tact)
    if is_ladder:
        with torch.device("meta"):  # no download, and no memory
            check_elastic(timm.create_model(timm_name(backbone)), backbone)
    labels, source = _classes(Dataset.scan(images, for_training=True))
    unlabelled = Dataset.scan(target, for_training=True) if target is not None else None
    if recipe.epochs:
        longer = max(len(source), len(unlabelled or ()))
        adapting = recipe.epochs * longer / recipe.batch
        recipe = replace(recipe, steps=math.ceil(adapting / (1 - recipe.source_share)))

    with join_cluster() as cluster, torch.random.fork_rng(devices=[]):
        pretrained = load_pretrained(backbone)
        card = replace(pretrained.card, labels=labels, class_ids=[])
        card = replace(card, trained_on=source.fingerprints(), examples=len(source))
        module: Any = pretrained.module
        module.reset_classifier(0)
        log.info("Training on %s, from %d images of %d classes", cluster.device, len(source), len(labels))
        checkpoint = None
        saved = None
        teacher = teacher and full_name(teacher)
        if is_ladder:
            checkpoint = _checkpoint(out, [source, unlabelled], recipe, backbone, seed, cluster.size)
            found = checkpoint.load(taught_by=teacher, fit=fit, flip=flip) if cluster.rank == 0 else None
            saved = cluster.from_first(found)
        if saved:
            fit = saved["fit"]
            flip = saved["flip"]
        card = card.with_fit(fit or WHOLE)
        card = card if fit == "crop" else replace(card, framing=card.framing.uncropped())
        if checkpoint:
            ladder = Ladder(card, source, unlabelled, recipe, seed, cluster, flip)
            network = ladder.train(module, checkpoint, saved, teacher)
        else:
            batches = Batches(card, cluster.device, source)
            fitter = sed.soup if soup else fit_head
            sizes = sizes_for(module.to(cluster.device), card.size, resolutions and recipe.grid.resolutions)
            if tact and not takes_any_size(module):
                log.info("A transformer learns at one size, so only %s is kept.", size_name(card.size))
                sizes = [card.size]
            shares = [1.0] if tact else depths_for(module, sizes[0], depths)
            network = Frozen(module, fit_heads_at(module, shares, sizes, batches, source, fitter))
            if tact and unlabelled:
                network = adapt_with_tact(
                    network, card, source, unlabelled, cluster, tact, even_target, steps, learning_rate, seed
                )
        if cluster.rank == 0:
            save_net(Net(network, module.pretrained_cfg["architecture"], card), out)
            if checkpoint:
                checkpoint.path.unlink(missing_ok=True)


def _checkpoint(out: Path, folders: list[Dataset | None], recipe: Recipe, *settings: object) -> Checkpoint:
    """The learning rate is left out, so that a run that diverged can resume with a lower one."""
    files = [
        (path.relative_to(each.root), path.stat().st_size) for each in folders if each for path in each.paths
    ]
    return Checkpoint(out, digest_of(*settings, replace(recipe, learning_rate=0), files))


def _recipe(
    preset: str, steps: int | None, learning_rate: float | None, **axes: Sequence[float] | None
) -> Recipe:
    if preset not in PRESETS:
        raise GearshiftError(f"There is no preset '{preset}'. Choose {' or '.join(PRESETS)}.")
    recipe = PRESETS[preset]
    if steps is not None:
        if steps < 1:
            raise GearshiftError(f"--steps must be at least 1, not {steps}.")
        recipe = replace(recipe, steps=steps, epochs=None)
    if learning_rate is not None:
        if not learning_rate > 0:
            raise GearshiftError(f"--learning-rate must be above zero, not {learning_rate}.")
        recipe = replace(recipe, learning_rate=learning_rate)
    given = {name: list(values) for name, values in axes.items() if values is not None}
    try:
        grid = msgspec.convert(msgspec.structs.asdict(recipe.grid) | given, Grid, strict=False)
        return replace(recipe, grid=grid)
    except msgspec.ValidationError as error:
        raise GearshiftError(
            f"The grid is not valid: {error}. Widths and depths are fractions up to 1, "
            "and resolutions are 16 to 1024 pixels."
        ) from error


def _check_destination(out: Path) -> None:
    """A bad --out is refused before the hour of training, not after it."""
    if out.exists() and not is_net(out):
        raise GearshiftError(
            f"{out} exists and is not a trained network, so it was left alone. Name a new file."
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise GearshiftError(f"{out.parent} cannot be written. Name another --out.")


def _classes(images: Dataset) -> tuple[list[str], Dataset]:
    folders = [path.name for path in class_folders(images.root)]
    if empty := sorted(set(folders) - set(images.folders())):
        raise GearshiftError(
            f"The class '{empty[0]}' in {images.root} has no usable images. Fill it or remove it."
        )
    for folder in folders:
        if printable(folder) != folder:
            raise GearshiftError(
                f"The class folder {folder!r} has a name that is not valid UTF-8. Rename it."
            )
    images = images.without_flagged_snapshots()
    names = images.class_names()
    labels = list(dict.fromkeys(names[folder] for folder in folders if folder in names))
    if len(labels) < 2:
        raise GearshiftError(
            f"{images.root} has {'only one class' if labels else 'no class folders'}. "
            "Training needs at least two classes, each in its own sub-folder."
        )
    return labels, images.labelled(labels)
