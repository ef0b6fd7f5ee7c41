import numpy as np
import pytest
from scipy.special import ndtr
from support import METHODS, fitted

import pmfkit

TASTES, EACH, BESTSELLERS = 10, 20, 30


@pytest.fixture(scope="module", params=["gibbs", "implicit"])
def model(request):
    """Everyone has most of the bestsellers, some of their own taste's items, and a few others."""
    rng = np.random.default_rng(0)
    tastes = np.append(np.arange(TASTES * EACH) // EACH, [-1] * BESTSELLERS)
    own = tastes == np.arange(600)[:, None] % TASTES
    user, item = np.nonzero(rng.random(own.shape) < np.select([tastes < 0, own], [0.8, 0.3], 0.03))
    ratings = (3.6 + own[user, item] / 2 + rng.standard_normal(len(user))).round().clip(1, 5)
    return pmfkit.fit({"user": user, "item": item, "rating": ratings}, METHODS.get(request.param, pmfkit.Implicit()))


def test_novelty_moves_a_visitors_list_from_bestsellers_to_a_planted_taste(model):
    def share(novelty):
        lists = (model.recommend_for({EACH * t + k: 5 for k in range(3)}, novelty=novelty) for t in range(TASTES))
        return np.mean([(table["item"] // EACH == t).mean() for t, table in enumerate(lists)])

    assert share(0) < 0.4
    assert share(0.9) > 0.8


@pytest.mark.parametrize("novelty", [0.3, 1])
def test_a_list_holds_the_best_scores(model, novelty):
    scores = model.score(7, model.items["item"], novelty=novelty).top_k(10, by="score")
    listed = model.recommend(7, novelty=novelty, repeats=True)
    assert listed["score"].to_numpy() == pytest.approx(scores["score"].sort(descending=True).to_numpy(), rel=1e-4)


def test_a_little_novelty_changes_little(model):
    scores = (model.score(7, model.items["item"], novelty=novelty)["score"].to_numpy() for novelty in (0, 1e-5))
    np.testing.assert_allclose(*scores, rtol=1e-3)


def test_at_full_novelty_a_score_is_the_lift_times_the_chance_from_affinity():
    model = fitted("gibbs")
    counts, own = model.items["ratings"].to_numpy(), model.ratings.to_frame().filter(user=7)
    user, items = (table.drop(table.columns[0]).to_numpy() for table in (model.user_vectors, model.item_vectors))
    user = user[model.users["user"].index_of(7)]
    lifts = ((items[:, :-1] @ user[:-1]).clip(0) + items[:, -1]) / (counts + 10)
    factors = model.fitted.factors(1)[:, :-1]  # As they were fitted, and not on their principal axes.
    factors = factors - factors.mean(axis=0)
    directions = factors * (np.sqrt(counts / (counts + 5)) / np.linalg.norm(factors, axis=1))[:, None]
    ratings = model.ratings.values
    opinions = ((own["rating"].to_numpy() - ratings.mean()) / (0.4 * ratings.std())).clip(-1, 1)
    leaning = opinions @ directions[model.items["item"].search_sorted(own["item"])] / len(own)
    ratios = model.score(7, model.items["item"], novelty=1)["score"].to_numpy() / (
        lifts * ndtr(2 * directions @ leaning)
    )
    assert ratios == pytest.approx(ratios[0], rel=1e-3)
