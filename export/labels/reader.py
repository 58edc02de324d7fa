"""From a file, a list or a mapping to one checked label for each class."""

import csv
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...core import GearshiftError, StrPath, log, read_text
from ...runtime.types import BACKGROUND
from .data import WORDNET_ID, Unclear, from_data, parsed
from .rows import from_rows

Labels = StrPath | Sequence[str] | Mapping[int, str] | Mapping[str, int]

MAX_BYTES = 16 << 20
IMAGENET = 1000
FORMS = "Write one label a line, or its index from 0 and then the label."
WORDNET = re.compile(rf"({WORDNET_ID.pattern})[\s,:]*(.*)")


def read_labels(labels: Labels, classes: int) -> tuple[list[str], list[str]]:
    """The labels in the model's order, and their WordNet ids where the file has them."""
    is_file = isinstance(labels, str | os.PathLike)
    try:
        names = _from_text(Path(labels), classes) if is_file else from_data(labels)
        if (classes, len(names)) == (IMAGENET + 1, IMAGENET):  # as in TensorFlow's models
            names, class_ids = read_labels(names, IMAGENET)
            log.info("The model has one output more than ImageNet, so output 0 is taken as '%s'.", BACKGROUND)
            return [BACKGROUND, *names], [BACKGROUND, *class_ids] if class_ids else []
        if len(names) == classes + 1 == IMAGENET + 1 and re.search("background|dummy", names[0], re.I):
            log.info("The model has no output for '%s', so that label is left out.", names.pop(0))
        if len(names) != classes:
            background = " A 'background' output needs its own label." * (len(names) == classes - 1)
            raise Unclear(f"the model has {classes} classes, but there are {len(names)} labels.{background}")
        for index, name in enumerate(names):
            if not name.strip() or re.search(r"[\x00-\x1f\ud800-\udfff]", name):
                raise Unclear(f"label {index} is empty or holds a control character.")
    except (Unclear, csv.Error) as error:
        raise GearshiftError(f"{labels}: {error} {FORMS}" if is_file else f"labels: {error}") from None
    found = list(filter(None, map(WORDNET.fullmatch, names)))
    if len(found) < classes:
        return names, []
    return [each[2] or each[1] for each in found], [each[1] for each in found]


def _from_text(path: Path, classes: int) -> list[str]:
    text = read_text(path, MAX_BYTES).strip(" \r\n\x1a")
    suffix = path.suffix.lower()
    text = re.sub(r"^\w+ *[:=] *(?=[\[{(])", "", text)  # as in YAML or Python: names: [...]
    if suffix == ".json" or re.match(r"""[{[(]\s*["'{]|\{\s*\d""", text):
        return from_data(parsed(text))
    if listed := re.fullmatch(r"\[([^][]*,[^][]*)\]", text):
        text = " ".join(listed[1].split())
    return from_rows(text, classes)
