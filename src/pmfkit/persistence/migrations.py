"""From each format version's plain tree to the next one's. Nothing else knows that older versions exist.

The numbers here are the constants that the older version had in its code. They never change.
"""

import math

import numpy as np

from pmfkit.persistence.container import Tree

FORMER_PER_RATING = [".ratings.weights", ".ratings.times"]
"""The tensors that had a number for each rating, and now have other names."""


def migrated(tree: Tree, version: int) -> Tree:
    for step in (_from_1, _from_2, _from_3)[version - 1 :]:
        tree = step(tree)
    return tree


def _from_1(tree: Tree) -> Tree:
    """Every rating counted in full."""
    tree["scale"]["fence"] = [-math.inf, math.inf]
    return tree


def _from_2(tree: Tree) -> Tree:
    """Records had a "type" that named their class, and the two sides were a list."""
    method_kind, response_kind = tree["training"]["method"]["type"].lower(), tree["posterior"]["response"]["type"]
    ratings, scale, posterior, training = (_untyped(tree[key]) for key in ("ratings", "scale", "posterior", "training"))

    ids = [dict.fromkeys(("integers", "utf8", "ends")) | ratings.pop(side) for side in ("users", "items")]
    ratings |= {"ids": _sides(ids), "times": None, "first_time": 0}

    is_hinge = training["method"].get("loss") == "hinge"
    kind = "hinge" if is_hinge else "none" if response_kind == "Picks" else response_kind.lower()
    scale = _renamed(scale, weight="typical_weight", fence="limits") | {"power": 1.0, "usual": [-math.inf, math.inf]}
    posterior["likelihood"] = {"kind": kind, "scale": scale, "kurtosis": 0.0, **posterior.pop("response")}
    posterior["rows"] = _sides([_renamed(rows, noise="noise_factors") for rows in posterior["rows"]])
    posterior["priors"] = _sides(
        [
            _renamed(prior, fewest="fewest_ratings") | {"tail_shape": None, "nonnegative": False}
            for prior in posterior["priors"]
        ]
    )
    exposure = posterior["exposure"]
    exposure |= {name: _sides(exposure[name]) for name in ("vectors", "precisions")}
    exposure["settings"] = exposure.pop("recipe") | {"popularity": 0.005}
    exposure["count_unit"] = 1.0
    posterior["relevance"] = _exposure_alone(ratings, len(exposure["vectors"]["items"]))
    if posterior["feature_maps"] is not None:
        posterior["feature_maps"] = _sides([own | {"count_weight": 0.4} for own in posterior["feature_maps"]])
    for attributes in filter(None, posterior["attributes"]):
        for column in attributes["columns"]:
            column |= {"number_size": 0.1, "number_limit": 4.0, "category_size": 0.3}
    posterior["attributes"], posterior["drifts"] = _sides(posterior["attributes"]), _sides([None, None])

    training = _renamed(training, doubt="convergence_problem") | {"date": None, "trace": None}
    method = training["method"]
    method["kind"] = method_kind
    if method_kind != "implicit":
        method |= {"warp": "auto", "outliers": True}
    if method_kind == "als":
        method["nonnegative"] = False
    if method_kind == "gibbs":
        method["chains"] = 1
        method |= dict.fromkeys(("censoring", "heavy_tails", "heavy_tailed_prior"), "auto") | {"time_effects": True}
        method["likelihood"] = method["likelihood"].replace("gaussian", "auto")  # Either is its version's default.
    return {"ratings": ratings, "posterior": posterior, "training": training, "census": None}


def _from_3(tree: Tree) -> Tree:
    """Factors were shown as they were fitted. Nothing recorded who had which label, or which updates had been made."""
    posterior = tree.pop("posterior")
    del posterior["relevance"]["visitors_pick"], posterior["relevance"]["half_trust"]  # They kept version 2's lists.
    posterior["axes"] = _fitted_axes(posterior)
    # A user's label may be private, so `forget` is to remove them all. An item's is not, and places new items.
    for side, attributes in posterior["attributes"].items():
        if attributes:
            has = np.full((len(attributes["shifts"]), len(attributes["center"])), side == "items")
            attributes["has"] = np.packbits(has, axis=1)
    _name_columns(tree["ratings"])
    tree["ratings"]["events"] = None  # A pair kept only its total count and its latest time.
    for drift in filter(None, posterior["drifts"].values()):
        drift["blank_time"] = _time_taken_for_blank(tree["ratings"]["columns"]["time"])
    if tree["census"]:
        tree["census"]["users"] = posterior["relevance"]["users"]
    tree["training"]["updates"] = []
    _one_family(posterior["likelihood"])
    tree["parts"] = _parts(posterior)
    if tree["census"] and tree["parts"]["rating_model"] is None:
        tree["census"]["user_mean_squares"] = None
    return tree


def _one_family(likelihood: Tree) -> None:
    """The plain Gaussian was a kind of its own. A warp was a curve from its origin at zero, all the way up."""
    if likelihood["kind"] == "gaussian":
        likelihood |= {"kind": "continuous", "piles": [-math.inf, math.inf], "censored": False}
        likelihood["noise_shares"] = np.ones(1)
    if likelihood["kind"] == "continuous":
        likelihood["jitter"] = 0.0
    scale = likelihood["scale"]
    scale["warp"] = {"power": scale.pop("power"), "origin": 0.0, "sign": 1, "curved": [0.0, math.inf]}
    scale["replicates"] = {"correlation": 0.0, "averaged_variance": 0.0}
    corrections = {"kurtosis": likelihood.pop("kurtosis"), "smearing": likelihood.pop("smearing", 1.0)}
    likelihood["calibration"] = {"spread": 1.0, "width": 1.0, "widest": math.inf, **corrections}


def _parts(posterior: Tree) -> Tree:
    """One record held every part. Implicit feedback had empty rows in it, and a likelihood of the kind "none"."""
    parts = {name: posterior.pop(name) for name in ("exposure", "relevance", "attributes", "axes")}
    has_ratings = posterior["likelihood"]["kind"] != "none"
    for attributes in filter(None, parts["attributes"].values()):
        prior = {name: attributes.pop(name) for name in ("coefficients", "to_rows", "covariance", "shifts")}
        attributes["prior"] = prior if has_ratings else None
    if has_ratings:
        return parts | {"rating_model": posterior, "count_scale": None}
    return parts | {"rating_model": None, "count_scale": posterior["likelihood"]["scale"]}


def _name_columns(ratings: Tree) -> None:
    """Weights and times were fields of the ratings. Times in uint32 counted from `first_time`."""
    weights, times, first_time = (ratings.pop(name) for name in ("weights", "times", "first_time"))
    columns = ratings["columns"] = {}
    if weights is not None:
        columns["weight"] = {"values": weights, "origin": None, "mask_bits": None}
    if times is not None:
        origin = first_time if times.dtype == np.uint32 else None
        columns["time"] = {"values": times, "origin": origin, "mask_bits": None}


def _time_taken_for_blank(column: Tree) -> float | None:
    """A blank was kept as the time just before the earliest, and nothing recorded whether there were any.

    The time terms guessed: the first time was a blank if one more than it was a time too, and two more was not. The
    guess may be wrong, so the ratings keep their times, and only the terms that were fitted under it are told of it.
    """
    times = column["values"]
    first = int(times.min(initial=np.iinfo(times.dtype).max - 2))
    near = times[times <= first + 2]
    if len(near) == len(times) or near.max() != first + 1:
        return None
    return float((column["origin"] or 0) + first)


def _fitted_axes(posterior: Tree) -> Tree:
    """The factors stay as they were, since they may have been copied into an index."""
    if posterior["likelihood"]["kind"] == "none":
        tables = [posterior["exposure"]["vectors"][side] for side in ("users", "items")]
    else:
        tables = [posterior["rows"][side]["means"][:-1, :-1] for side in ("users", "items")]
    variances = np.prod([table.var(axis=0, dtype=np.float64) for table in tables if len(table)], axis=0)
    return {"maps": _sides([np.eye(len(variances))] * 2), "shares": variances / (variances.sum() or 1)}


def _exposure_alone(ratings: Tree, items: int) -> Tree:
    """Relevance was the exposure model's propensity, and similarity the cosine of factors."""
    arrays: Tree = {"gains": [1], "floors": [0], "least": [0], "weights": [[0, 1, 0, 0, 0]], "intercepts": [0] * 4}
    blend: Tree = {name: np.array(value, np.float32) for name, value in arrays.items()}
    blend |= {"signals": ["exposure"], "ranges": np.zeros((2, 2), np.float32), "earned": {}}
    counts = np.zeros(items, np.int64)
    np.add.at(counts, ratings["item_index"], 1)
    relevance = {"counts": counts, "users": len(ratings["offsets"]) - 1, "stride": 1, "anytime": blend}
    return (
        relevance
        | dict.fromkeys(("neighbors", "order", "trend", "upcoming"))
        | {"visitors_pick": True, "half_trust": 0}
    )


def _untyped(tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: _untyped(item) for key, item in tree.items() if key != "type"}
    return list(map(_untyped, tree)) if isinstance(tree, list) else tree


def _sides(pair: list[Tree]) -> Tree:
    return dict(zip(("users", "items"), pair, strict=True))


def _renamed(record: dict[str, Tree], **names: str) -> dict[str, Tree]:
    return {names.get(key, key): item for key, item in record.items()}
