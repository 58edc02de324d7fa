"""The device side: run a bundle's best gear within a budget."""

from ..core.errors import GearshiftError
from .building import build
from .classifier import Classifier
from .diagnosis import doctor
from .inspection import inspect
from .result import Result
from .service.running import run

__all__ = ["Classifier", "GearshiftError", "Result", "build", "doctor", "inspect", "run"]
