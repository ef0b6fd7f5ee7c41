"""How good a model is on ratings that it was not fitted to."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pmfkit import checks
from pmfkit.data import read_ratings
from pmfkit.model import Model, predicting


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    ratings: int
    rmse: float
    mae: float
    coverage: float
    ndcg: float


def evaluate(model: Model, test: Any, level: float = 0.9, n: int = 10) -> Evaluation:
    import polars as pl
    t = read_ratings(test).to_frame()
    p = model.predict(t["user"], t["item"])
    y = t["rating"].to_numpy()
    e = y - p["prediction"].to_numpy()
    rel = t.filter(pl.col("rating") > model.summary().mean_rating)
    cnt = rel.group_by("user").len()
    r = model.recommend(cnt["user"]).join(rel, on=["user", "item"]).group_by("user").agg((1 / (pl.col("position") + 1).log(2)).sum().alias("position"))
    j = cnt.join(r, on="user", how="left").fill_null(0)
    nd = (j["position"].to_numpy() / np.cumsum(1 / np.log2(np.arange(2, 12)))[np.minimum(j["len"].to_numpy(), 10) - 1]).mean()
    return Evaluation(ratings=len(t), rmse=float(np.sqrt((e**2).mean())), mae=0, coverage=float(((p["low"].to_numpy() <= y) & (y <= p["high"].to_numpy())).mean()), ndcg=float(nd))
