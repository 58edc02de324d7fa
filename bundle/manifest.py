"""The schema of a bundle's manifest.json."""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct, field, structs

from .framing import Framing, Letterbox
from .inspector import Inspector

FORMAT = 3
ASSUMED_IMAGES = 200  # behind a figure that comes with no count
MANIFEST = "manifest.json"
MAX_CLASSES = 100_000
MAX_SIDE = 4096
NEXT = "next_"  # an adapter's input X is state if it has an output next_X
ELAPSED = "seconds"  # an adapter's input: the time since its state was written
CROWD = "crowd"  # a detector's graph like `top`, for frames with more candidates than that one takes
UNTAUGHT = "untaught"  # every label of a backbone that came without classes
ABOUT_FEATURES = "feature_"  # such state means nothing to another gear

# No separator and no leading dot, so a name cannot leave the bundle's folder.
FileName = Annotated[str, Meta(pattern=r"^\w[\w.-]*\Z", max_length=200)]
Side = Annotated[int, Meta(ge=1, le=MAX_SIDE)]
Share = Annotated[float, Meta(ge=0, le=1)]
Form = Literal["cpu", "gpu"]  # the kind of device that a graph is written for
Role = Literal["gear", "head", "adapter", "top", "detector"]
Precision = Literal["fp32", "fp16", "int8"]


class File(Struct, frozen=True):
    size: int
    sha256: str


class Probe(Struct, frozen=True):
    """Inputs and the outputs that every engine must give for them, as MessagePack maps of raw tensors."""

    rows: Annotated[int, Meta(ge=1)]
    inputs: FileName
    outputs: FileName
    tolerance: float  # the largest error allowed, relative to an output's length


class GraphForm(Struct, frozen=True):
    """A graph as one kind of device reads it."""

    file: FileName
    probes: list[Probe]
    weights: FileName | None = None

    @property
    def files(self) -> list[str]:
        probes = [name for probe in self.probes for name in (probe.inputs, probe.outputs)]
        return [self.file, *filter(None, [self.weights]), *probes]


class Graph(Struct, frozen=True):
    name: str
    role: Role
    forms: dict[Form, GraphForm]

    @classmethod
    def in_one_form(cls, name: str, role: Role, form: GraphForm) -> "Graph":
        return cls(name, role, {"cpu": form, "gpu": form})


class OodScorer(Struct, frozen=True):
    """How a bundle flags unknown frames."""

    method: str
    false_alarms: Share
    # Where it looks at the frame itself, and not at a gear's features:
    size: tuple[Side, Side] | None = None
    framing: Framing = Framing()
    macs: Annotated[int, Meta(ge=0)] = 0
    colour_only: list[int] = []  # classes that were learnt only in colour, and are unknown in a frame without


class Recall(Struct, frozen=True):
    """An operating point: this share of a class is to be found."""

    index: Annotated[int, Meta(ge=0)]
    share: Share


class Figures(Struct, frozen=True):
    """What `calibrate` measured of one form of a lower-precision gear."""

    accuracy: Share | None
    agreement: Share | None
    fp32_agreement: Share | None  # with the gear that it is a copy of


class Gear(Struct, frozen=True):
    """A row of the query table. Its graph has the same name."""

    name: str
    size: tuple[Side, Side]
    precision: Precision
    macs: Annotated[int, Meta(ge=0)]
    accuracy: Share | None = None  # on labelled images
    agreement: Share | None = None  # with the largest gear, where the images had no labels
    images: Annotated[int, Meta(ge=0)] | None = None  # that one of those two was measured on
    ood_scorer: str | None = field(default=None, name="detector")  # the graph that scores strangeness
    thresholds: dict[Form, float] = {}  # a frame with a higher score is unknown
    region_thresholds: dict[Form, float] = {}  # the same for a region, where that is framed otherwise
    head: str | None = None  # the graph that gives `probs` from its features, in place of its own
    temperature: float | None = None  # in the graph that gives `probs`, where fitted to held-back images
    tact: str = "tact"  # the graph that holds its last layer again
    by_form: dict[Form, Figures] = {}
    recall_thresholds: dict[Form, float] = {}  # from this score, the watched class is the answer
    depth: Share = 1  # the share of a frozen backbone's blocks that it runs
    class_token: Annotated[int, Meta(ge=0)] = 0  # its first features; as many more are its patches' mean
    needs_head: bool = False  # it was cut short with no images to fit a head on, so only `teach` uses it
    shortfall: Share | None = None  # the accuracy that it is expected to lose against the best gear
    disagreement: Share | None = None  # with the largest gear, on everyday crops when it was taught
    misses_too_much: bool = False  # a detector's or an inspector's, which runs only when it is pinned

    def on(self, form: Form) -> "Gear":
        """With the figures of that form."""
        own = self.by_form.get(form)
        return structs.replace(self, accuracy=own.accuracy, agreement=own.agreement) if own else self

    @property
    def sample_size(self) -> int:
        return self.images or ASSUMED_IMAGES

    @property
    def stem(self) -> str:
        """What its copies in other precisions share of its name."""
        return self.name.removesuffix(f"-{self.precision}")


class Provenance(Struct, frozen=True):
    """What a model card tells, where it is known."""

    licence: str | None = None  # of the weights, as their publisher states it
    examples: Annotated[int, Meta(ge=0)] | None = None  # of the user's, that its classes were learnt from
    taught_from: str | None = None  # the version of the bundle whose gears it has
    made: str | None = None  # the day, as in 2025-03-12
    gearshift: str | None = None  # the version that made it


class Manifest(Struct, frozen=True):
    format: Annotated[int, Meta(ge=1)]
    model: str
    labels: Annotated[list[str], Meta(min_length=1, max_length=MAX_CLASSES)]
    class_ids: list[str]  # a second name for each class, such as its WordNet id; may be empty
    framing: Framing
    gears: Annotated[list[Gear], Meta(min_length=1)]
    graphs: list[Graph]
    files: dict[FileName, File]
    ood_scorer: OodScorer | None = field(default=None, name="detector")
    recall: Recall | None = None
    trained_on: list[str] = []  # fingerprints of a few of the training images
    multi_label: bool = False  # each label has a probability of its own, and no adapter applies
    even_views: bool = False  # its TACT graphs expect evenly spaced views; format 1's expect random ones
    whole_regions: bool = False  # a region or a box is seen whole, whatever `framing` cuts off a picture
    taught: bool = False  # its classes came from `teach`
    compared_on: Annotated[int, Meta(ge=0)] = 0  # the crops behind its gears' shortfalls
    letterbox: Letterbox | None = None  # of a detector, whose gears find objects
    patch_gears: list[Gear] = []  # give every patch's features. They wait for `teach` to make an inspector
    inspector: Inspector | None = None  # whose gears are some of those
    provenance: Provenance = Provenance()

    @property
    def is_detector(self) -> bool:
        return self.letterbox is not None

    @property
    def is_classifier(self) -> bool:
        return not (self.is_detector or self.inspector)

    @property
    def picks_one_class(self) -> bool:
        """So one label says whether an answer is right."""
        return self.is_classifier and not (self.multi_label or self.is_one_class)

    @property
    def region_framing(self) -> Framing:
        return self.framing.uncropped() if self.whole_regions else self.framing

    @property
    def is_untaught(self) -> bool:
        return {*self.labels} == {UNTAUGHT}

    @property
    def usable_gears(self) -> list[Gear]:
        """Those that can give this bundle's answers, and flag what it flags."""
        gears = [gear for gear in self.gears if not (gear.needs_head or gear.misses_too_much)]
        return [gear for gear in gears if gear.ood_scorer or not self.ood_scorer]

    @property
    def is_one_class(self) -> bool:
        """Taught from good parts only, so whether a crop is unknown is the whole answer."""
        return len(self.labels) == 1 and bool(self.ood_scorer) and not self.multi_label

    @property
    def widest_look(self) -> int:
        """The most pixels across a crop that any graph reads, with what its framing cuts off."""
        looks = [(gear.size, self.framing) for gear in self.gears]
        looks += (
            [(self.ood_scorer.size, self.ood_scorer.framing)]
            if self.ood_scorer and self.ood_scorer.size
            else []
        )
        widest = math.ceil(max(max(size) / framing.crop for size, framing in looks))
        return self.inspector.short_side if self.inspector else widest

    def __post_init__(self) -> None:
        graphs = {graph.name: graph for graph in self.graphs}
        scorers = [gear.ood_scorer for gear in self.gears if gear.ood_scorer]
        heads = [gear.head for gear in self.gears if gear.head]
        ends = [] if self.inspector else ["top"]
        for name in (*ends, *(gear.name for gear in (*self.gears, *self.patch_gears)), *heads, *scorers):
            if name not in graphs:
                raise ValueError(f"it has no graph named '{name}'")
        for name in used_files(self.graphs):
            if name not in self.files:
                raise ValueError(f"it has no checksum for {name}")
        if self.class_ids and len(self.class_ids) != len(self.labels):
            raise ValueError("its class ids and labels differ in number")
        if bool(scorers) != bool(self.ood_scorer):
            raise ValueError("its gears and its detector do not match")
        if self.inspector and (len(self.labels) != 2 or len(scorers) < len(self.gears)):
            raise ValueError("an inspector has two labels, and a bank for each gear")
        if self.recall and self.recall.index >= len(self.labels):
            raise ValueError("its operating point is for a class that it does not have")
        for gear in self.gears:
            for needed, thresholds in (
                (gear.ood_scorer, gear.thresholds),
                (self.recall, gear.recall_thresholds),
            ):
                if needed and thresholds.keys() != graphs[gear.name].forms.keys():
                    raise ValueError(f"it lacks a threshold for {gear.name}")


def used_files(graphs: list[Graph]) -> list[str]:
    return sorted({name for graph in graphs for form in graph.forms.values() for name in form.files})
