"""Which prior the sampler gives to each side. No other module outside `pmfkit.priors` names one."""

from pmfkit.backends import SIDES, Backend
from pmfkit.inference.options import Gibbs
from pmfkit.inference.run import Task
from pmfkit.priors.base import Prior
from pmfkit.priors.design import Design
from pmfkit.priors.hierarchical import HierarchicalPrior
from pmfkit.ranking.exposure import Exposure


def choose_prior(method: Gibbs, task: Task, exposure: Exposure | None, side: int) -> Prior:
    """The prior on one side's rows. There is an `exposure` model if the method reads one or a side has attributes."""
    counts, cells = task.backend.counts(side), task.attributes[side]
    if exposure and method.exposure_features:
        design = Design.of_exposure(exposure.vectors[side], counts)
    else:
        design = Design.of_ones(len(counts))
    if exposure and cells is not None:
        design = design.with_attributes(cells, exposure.vectors[side])
    return HierarchicalPrior(design, task.backend, method.has_heavy_tailed_prior)


def featureless_priors(backend: Backend, heavy_tails: bool) -> list[Prior]:
    """Both sides' priors for a short fit, which has no time to learn from features."""
    designs = [Design.of_ones(len(backend.counts(side))) for side in SIDES]
    return [HierarchicalPrior(design, backend, heavy_tails) for design in designs]
