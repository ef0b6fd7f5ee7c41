"""The checks that tie one part of a loaded model to another, beyond their sharing a dimension.

Kernels check no index, so these and the schema are all that keeps a damaged file from reading outside an array.
"""

import math

from pmfkit.backends import NOISE_WIDTHS
from pmfkit.inference.options import MAX_RANK, Implicit
from pmfkit.inference.posterior import Parts, RatingModel
from pmfkit.likelihoods.scale import Scale
from pmfkit.persistence.arrays import Sizes, require
from pmfkit.persistence.schema import ModelFile
from pmfkit.priors.attributes import Attributes, groups
from pmfkit.ranking.exposure import Exposure
from pmfkit.ranking.ranker import Ranker
from pmfkit.ranking.terms import Shared


def check(model: ModelFile, sizes: Sizes) -> None:
    """Raise a ValueError if the model's parts do not fit together. `sizes` has the schema's named dimensions."""
    parts = model.parts
    _check_which_parts_exist(model, sizes)
    _check_scale(parts.scale)
    require(1 <= sizes.get("exposure_rank", 1) <= MAX_RANK, "the exposure model's rank is out of range")
    rank = sizes["rank" if parts.rating_model else "exposure_rank"]
    require(sizes["axes"] == rank, "the number of axes is not the rank")
    for attributes in filter(None, parts.attributes):
        _check_attributes(attributes, parts)
    if parts.rating_model:
        _check_rating_model(parts.rating_model, model, sizes)
    if parts.ranker and parts.exposure:
        _check_ranker(parts.ranker, parts.exposure)


def _check_which_parts_exist(model: ModelFile, sizes: Sizes) -> None:
    parts = model.parts
    is_implicit = isinstance(model.training.method, Implicit)
    require((parts.rating_model is None) == is_implicit, "the rating model does not match the method")
    require((parts.count_scale is not None) == is_implicit, "the scale of counts does not match the method")

    has_census = model.census is not None
    require(has_census == (sizes["ratings"] == 0), "it must hold either ratings or a census of them")
    require(parts.ranker is not None or not has_census, "it has neither a ranker nor the ratings to fit one")
    needs_exposure = parts.needs_exposure or parts.ranker is not None
    require(parts.exposure is not None or not needs_exposure, "the exposure model is missing")


def _check_scale(scale: Scale) -> None:
    ranges_ascend = all(low < high for low, high in (scale.usual, scale.limits, scale.warp.curved))
    require(scale.low <= scale.high and ranges_ascend, "a range of the scale ends before it starts")


def _check_attributes(attributes: Attributes, parts: Parts) -> None:
    width = len(attributes.center)
    require(len(groups(attributes.columns)) == width, "the attributes' columns do not match their arrays")
    require(attributes.has.shape[1] == math.ceil(width / 8), "the attributes' bits do not match their columns")
    has_prior = attributes.prior is not None
    require(has_prior == (parts.rating_model is not None), "the attributes' prior does not match the method")


def _check_rating_model(rating_model: RatingModel, model: ModelFile, sizes: Sizes) -> None:
    require(model.census is None or model.census.user_mean_squares is not None, "the census lacks the users' factors")
    require(sizes["rank"] <= MAX_RANK, "the rank is out of range")
    require(sizes["draws"] % 16 == 0, "the number of draws is not a multiple of 16")
    prior_size = sizes["rank"] + model.training.method.biases
    require(sizes["prior_size"] == prior_size, "the priors' size does not match the rank")
    features = 1 if rating_model.feature_maps is None else sizes["exposure_rank"] + 2
    require(sizes["features"] == features, "the priors' coefficients do not match the features")
    require(sizes.get("noise widths", 1) in (1, len(NOISE_WIDTHS)), "the noise shares do not match the noise widths")
    require(not any(rating_model.drifts) or "time" in model.ratings.columns, "it has drifts but no times")


def _check_ranker(ranker: Ranker, exposure: Exposure) -> None:
    require((ranker.upcoming is None) == (ranker.trend is None), "the trend and its blend must come together")
    signals = ranker.signals_by_name(exposure)
    for blend in ranker.anytime, ranker.blend(recency=True):
        require(len(blend.signals) == len(blend.gains), "a blend's signals do not match its arrays")

        # The kernel takes the exposure model first, then the item-item signals, and then the shared ones.
        first, *others = blend.signals
        require(first == "exposure" and first not in others, "a blend must start with the exposure model")
        require(signals.keys() >= set(others), "a blend names a signal that no term gives")
        is_shared = [isinstance(signals[name], Shared) for name in others]
        require(is_shared == sorted(is_shared), "a blend's signals are out of order")
        item_item_floors = blend.floors[1 : 1 + is_shared.count(False)]
        require((item_item_floors == 1).all(), "an item-item signal's floor is not 1")
