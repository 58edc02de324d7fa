"""The bundle format: its schema, and reading and checking it. Internal."""

from .framing import Fit, Framing, Interpolation, Letterbox, Size, size_name
from .inspector import ANGLES, ANOMALY, RINGS, Inspector, Pose
from .manifest import (
    ABOUT_FEATURES,
    CROWD,
    ELAPSED,
    FORMAT,
    MANIFEST,
    MAX_CLASSES,
    MAX_SIDE,
    NEXT,
    UNTAUGHT,
    Figures,
    File,
    Form,
    Gear,
    Graph,
    GraphForm,
    Manifest,
    OodScorer,
    Precision,
    Probe,
    Provenance,
    Recall,
    Role,
    Side,
    used_files,
)
from .ranking import best_first, estimated_costs, frontier, why_chosen, worth_running
from .reader import RESTORE, Bundle, GraphFile
from .use import begin_use, files_in_use
