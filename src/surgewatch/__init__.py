"""A DDoS detector: a Transformer over windows of network flows."""

from importlib import import_module
from typing import TYPE_CHECKING

from surgewatch.core.errors import InputError

if TYPE_CHECKING:
    from surgewatch.api.adapting import adapt
    from surgewatch.api.comparing import compare
    from surgewatch.api.detection import detect
    from surgewatch.api.metering import flows
    from surgewatch.api.networks import open_model
    from surgewatch.api.records import history, incidents, write_report
    from surgewatch.api.rules import Rules
    from surgewatch.api.scoring import evaluate, score
    from surgewatch.api.silences import Silences
    from surgewatch.api.simulation import simulate
    from surgewatch.api.training import train
    from surgewatch.api.watching import check, reload, watch
    from surgewatch.research.methods import Method

__all__ = [
    "InputError",
    "Method",
    "Rules",
    "Silences",
    "adapt",
    "check",
    "compare",
    "detect",
    "evaluate",
    "flows",
    "history",
    "incidents",
    "open_model",
    "reload",
    "score",
    "simulate",
    "train",
    "watch",
    "write_report",
]

# The jobs' libraries take about a second to import, so each is loaded on first use.
_JOBS = {
    "detect": "detection",
    "simulate": "simulation",
    "evaluate": "scoring",
    "flows": "metering",
    "score": "scoring",
    "train": "training",
    "adapt": "adapting",
    "compare": "comparing",
    "Method": "comparing",
    "open_model": "networks",
    "watch": "watching",
    "Rules": "rules",
    "check": "watching",
    "reload": "watching",
    "incidents": "records",
    "history": "records",
    "write_report": "records",
    "Silences": "silences",
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("surgewatch")
    if name not in _JOBS:
        raise AttributeError(f"module 'surgewatch' has no attribute {name!r}")
    return getattr(import_module(f"surgewatch.api.{_JOBS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
