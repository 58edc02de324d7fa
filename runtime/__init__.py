"""The device side: run a bundle's best gear within a budget."""

from ..core.errors import GearshiftError
from .building import build
from .classifier import Classifier
from .diagnosis import doctor
from .inspection import inspect
from .result import Result
from .service.running import run
from .views import accept_view

__all__ = ["Classifier", "GearshiftError", "Result", "accept_view", "build", "doctor", "inspect", "run"]
