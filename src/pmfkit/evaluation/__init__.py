"""How good a model is on ratings that it was not fitted to."""

from pmfkit.evaluation.scoring import Evaluation, cross_validate, evaluate

__all__ = ["Evaluation", "cross_validate", "evaluate"]
