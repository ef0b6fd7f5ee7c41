"""Probabilistic matrix factorization: calibrated rating predictions and recommendations, with nothing to tune.

Names and submodules load on first use, so that the command line starts without importing NumPy, Polars or Numba.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from pmfkit import threads as threads  # Its fork hooks must be set before the program forks.

if TYPE_CHECKING:
    from pmfkit import data as data
    from pmfkit import datasets as datasets
    from pmfkit.data import Ratings as Ratings
    from pmfkit.data import folds as folds
    from pmfkit.data import read_features as read_features
    from pmfkit.data import read_pairs as read_pairs
    from pmfkit.data import read_ratings as read_ratings
    from pmfkit.data import read_titles as read_titles
    from pmfkit.data import split as split
    from pmfkit.errors import PmfkitError as PmfkitError
    from pmfkit.errors import PmfkitWarning as PmfkitWarning
    from pmfkit.evaluation import Evaluation as Evaluation
    from pmfkit.evaluation import cross_validate as cross_validate
    from pmfkit.evaluation import evaluate as evaluate
    from pmfkit.events import event_weights as event_weights
    from pmfkit.events import read_events as read_events
    from pmfkit.fitting import fit as fit
    from pmfkit.impute.completion import Completion as Completion
    from pmfkit.impute.completion import complete as complete
    from pmfkit.inference.options import ALS as ALS
    from pmfkit.inference.options import SGD as SGD
    from pmfkit.inference.options import Gibbs as Gibbs
    from pmfkit.inference.options import Implicit as Implicit
    from pmfkit.inference.posterior import Step as Step
    from pmfkit.model import Model as Model
    from pmfkit.model import load as load
    from pmfkit.summary import Summary as Summary

__version__ = "0.2.0"

_MODULES = {
    "data": ["Ratings", "folds", "read_features", "read_pairs", "read_ratings", "read_titles", "split"],
    "errors": ["PmfkitError", "PmfkitWarning"],
    "impute.completion": ["Completion", "complete"],
    "evaluation": ["Evaluation", "cross_validate", "evaluate"],
    "inference.options": ["ALS", "SGD", "Gibbs", "Implicit"],
    "model": ["Model", "load"],
    "summary": ["Summary"],
    "inference.posterior": ["Step"],
    "fitting": ["fit"],
    "events": ["event_weights", "read_events"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = ["datasets", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f"pmfkit.{name}"):
            return importlib.import_module(f"pmfkit.{name}")
        raise AttributeError(f"module 'pmfkit' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"pmfkit.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*__all__, "data"])
