"""The terms, the scan and the blend's fit, against dense formulas."""

import dataclasses

import numpy as np
import pytest
from scipy.special import log_ndtr
from support import sparse

from pmfkit.backends.cpu import CpuBackend
from pmfkit.kernels.blend_layout import Liking
from pmfkit.ranking.blend import CONTEXT, Blend
from pmfkit.ranking.choices import Choices, fit_weights
from pmfkit.ranking.exposure import Exposure, Settings, fit_exposure, folded_in, unlearned
from pmfkit.ranking.history import History
from pmfkit.ranking.neighbors import Neighbors
from pmfkit.ranking.order import Order
from pmfkit.ranking.ranker import Ranker
from pmfkit.ranking.scorer import Scorer
from pmfkit.ranking.terms import Shared
from pmfkit.ranking.trend import Trend
from pmfkit.ranking.validation import validation_of


def history(users, items, longest, weighted=False):
    rng = np.random.default_rng(items)
    interactions = sparse([0, longest, *rng.integers(longest, size=users - 2)], items, rng, weighted)
    interactions.values[:] = 0
    return History(interactions, np.ones(len(interactions.indexes), bool), rng.permutation(len(interactions.indexes)))


def dense(matrix, values=None):
    out = np.zeros((matrix.rows, matrix.columns))
    out[matrix.row_index, matrix.indexes] = matrix.values if values is None else values
    return out


def off_diagonal(matrix):
    return matrix - np.diag(np.diag(matrix))


@pytest.mark.parametrize("items", [45, 160])
def test_neighbors(items):
    seen = history(80, items, 30)
    term, a = Neighbors.fit(seen, 2), dense(seen.interactions, 1)
    n, shared = a.sum(axis=0) + 1, a.T / (a.sum(axis=1) + 1) ** 0.45 @ a
    wanted, found = off_diagonal(shared / np.outer(n**0.7, n**0.3)), dense(term.tables["neighbors"])
    np.testing.assert_allclose(found, wanted * (found > 0), rtol=1e-5)
    np.testing.assert_allclose(np.sort(found)[:, -100:], np.sort(wanted)[:, -100:], rtol=1e-5)
    cosines = shared / np.sqrt(np.outer(*[np.diag(shared)] * 2))
    np.testing.assert_allclose(dense(term.cosines(np.arange(items))), cosines * (found > 0), rtol=1e-5)
    if items < 50:
        near = off_diagonal(shared / np.sqrt(np.outer(n, n)))
        nearest, lengths = near * (near >= np.sort(near)[:, -20, None]), np.linalg.norm(near, axis=1)
        shared = nearest @ near.T / np.outer(lengths, lengths) * n**0.1
        np.testing.assert_allclose(dense(term.tables["two hops"]), off_diagonal(nearest @ near), rtol=1e-4)
        np.testing.assert_allclose(dense(term.tables["shared neighbors"]), off_diagonal(shared), rtol=1e-4)


def test_ties_fill_a_row_and_no_more():
    everything = sparse([130] * 3, 130, np.random.default_rng(0))
    table = Neighbors.fit(History(everything, np.ones(390, bool)), 1, ()).tables["neighbors"]
    assert (np.diff(table.offsets) == 100).all()
    assert (np.diff(table.indexes.reshape(130, 100)) > 0).all()


@pytest.mark.parametrize(("kind", "name"), [(Neighbors, "neighbors"), (Order, "nearby")])
def test_an_update_renews_only_its_rows(kind, name):
    seen, rows = history(70, 40, 25), np.array([0, 7, 8, 39])
    old, whole = kind.fit(seen.only(~np.isin(seen.interactions.indexes, rows)), 1), kind.fit(seen, 1)
    wanted = dense(old.tables[name])
    wanted[rows] = dense(whole.tables[name])[rows]
    np.testing.assert_allclose(dense(old.updated(seen, rows, 1).tables[name]), wanted, rtol=1e-6)
    for name, table in kind.fit(seen, 1, asked=rows).tables.items():
        np.testing.assert_array_equal(dense(table)[rows], dense(whole.tables[name])[rows])


def test_a_sample_of_the_users_unlearns_to_the_scale_of_all():
    interactions = history(900, 50, 12).interactions
    whole = fit_exposure(CpuBackend(interactions, 1), 0)
    users, items = whole.vectors
    some = dataclasses.replace(whole, vectors=(users[::3], items))
    thrice = CpuBackend(interactions.take(np.arange(0, 900, 3).repeat(3)), 1)
    copies = dataclasses.replace(whole, vectors=(users[::3].repeat(3, axis=0), items))
    found = unlearned(some, CpuBackend(interactions.take(np.arange(0, 900, 3)), 1), interactions.column_counts(), 3)
    np.testing.assert_allclose(
        found.vectors[1], unlearned(copies, thrice, interactions.column_counts(), 1).vectors[1], atol=1e-3
    )


def test_sampling_long_histories_keeps_the_scale(monkeypatch):
    monkeypatch.setattr("pmfkit.ranking.tables._LONGEST", 8)
    seen = history(200, 60, 50)
    found, a = dense(Neighbors.fit(seen, 1, ()).tables["neighbors"]), dense(seen.interactions, 1)
    n = a.sum(axis=0) + 1
    wanted = a.T / (a.sum(axis=1) + 1) ** 0.45 @ a / np.outer(n**0.7, n**0.3)
    assert found.sum() == pytest.approx(off_diagonal(wanted).sum(), rel=0.02)
    assert not np.allclose(found, off_diagonal(wanted), rtol=0.05)


def test_order_and_trend():
    seen, after = history(70, 40, 25), np.zeros((40, 40))
    for user in range(len(seen)):
        own = seen.take(np.array([user]))
        sequence = own.interactions.indexes[own.times.argsort()]
        for d in range(1, 9):
            after[sequence[:-d], sequence[d:]] += 1 / d
    n, term = seen.interactions.column_counts() + 1, Order.fit(seen, 2)
    for name, counts in ("next", after), ("nearby", after + after.T / 2):
        np.testing.assert_allclose(dense(term.tables[name]), counts / np.outer(n**0.7, n**0.2), rtol=1e-5)
    faded = 0.5 ** ((seen.times.max() - seen.times) / len(seen.times) / 0.25)
    np.testing.assert_allclose(Trend.fit(seen, 2).counts[2], np.bincount(seen.interactions.indexes, faded), rtol=0.01)


@pytest.mark.parametrize("kind", [Neighbors, Order, Trend])
def test_updating_every_row_is_fitting_and_reindexing_moves_rows(kind):
    seen = history(70, 40, 25)
    whole = kind.fit(seen, 1)
    updated = kind.fit(seen.take(np.arange(30)), 1).updated(seen, np.arange(40), 1)
    sources = np.array([7, 40, 3, 20, 11])
    moved = whole.reindexed(sources).signals()
    for name, signal in whole.signals().items():
        if isinstance(signal, Shared):
            np.testing.assert_array_equal(updated.signals()[name].values, signal.values)
            np.testing.assert_array_equal(moved[name].values, np.append(signal.values, 0)[sources])
        else:
            np.testing.assert_array_equal(dense(updated.signals()[name].table), dense(signal.table))
            np.testing.assert_array_equal(
                dense(moved[name].table), np.pad(dense(signal.table), (0, 1))[sources][:, sources]
            )
            assert moved[name].table.places(moved[name].table.row_index, moved[name].table.indexes)[1].all()


def scorer_of(seen, rank, rng):
    """With every signal, at random weights."""
    items, counts = seen.interactions.columns, seen.interactions.column_counts()
    vectors = np.zeros((len(seen), rank), np.float32), rng.standard_normal((items, rank), np.float32) / 3
    exposure = Exposure(vectors, (np.eye(rank) * 5,) * 2, 1.0, Settings())
    ranker = Ranker(counts, len(seen), 1, *(kind.fit(seen, 1) for kind in (Neighbors, Order, Trend)))
    signals = {name: signal for term in ranker.signals(exposure).values() for name, signal in term.items()}
    plain = Blend.plain(sorted(signals, key=lambda name: isinstance(signals[name], Shared)))
    weights = np.triu(rng.standard_normal(plain.weights.shape, np.float32) / 20)
    ranges, intercepts = np.array([[0, 0], [3, 6]], np.float32), rng.standard_normal(CONTEXT, np.float32)
    blend = Blend(plain.signals, plain.gains * 2, plain.floors + 1, weights, intercepts, ranges, plain.least)
    return Scorer(ranker, exposure, blend), dataclasses.replace(
        seen, vectors=folded_in(exposure, counts, seen.interactions, 1)
    )


@pytest.mark.parametrize(
    ("items", "longest", "rank", "n"), [(3, 2, 1, 3), (70, 20, 19, 70), (601, 590, 7, 5), (700, 9, 2, 3)]
)
def test_the_scan_finds_the_best_by_the_formula(items, longest, rank, n, monkeypatch):
    monkeypatch.setattr("pmfkit.kernels.blend_layout._HEAD", 64)
    rng = np.random.default_rng(0)
    scorer, seen = scorer_of(history(110, items, longest, weighted=True), rank, rng)
    values = [(seen.vectors @ scorer.exposure.vectors[1].T).clip(0) + scorer.signals[0].levels]
    for signal in scorer.signals[1:]:
        spread = (
            None if isinstance(signal, Shared) else dense(seen.interactions, signal.weights(seen)) @ dense(signal.table)
        )
        values.append(np.tile(signal.values, (110, 1)) if spread is None else spread)
    z, context, blend = np.log(2 * np.array(values, np.float64) + 1), scorer.context(seen), scorer.blend
    factors = np.concatenate([z, np.tile(context.T[:, :, None], items)])
    wanted = (
        np.einsum("tij,ts,sij->ij", z, blend.weights, factors, optimize=True) + (context @ blend.intercepts)[:, None]
    )
    pairs = sparse([items] * 110, items, rng)
    np.testing.assert_allclose(scorer.log_scores(seen, pairs, 2), wanted.ravel(), atol=2e-4)

    rows = [rng.standard_normal((count, 4), np.float32) / 2 for count in (110, items)]
    liking = Liking(*rows, *(1 + rng.random(count, np.float32) for count in (110, 110, items)))
    margins = rows[0][:, :-1] @ rows[1][:, :-1].T + rows[0][:, -1:] + rows[1][:, -1] - liking.thresholds[:, None]
    shifts = np.where(rng.random(items) < 0.1, -np.inf, rng.random(items))
    wanted += log_ndtr(margins / np.outer(liking.user_stds, liking.item_stds)) + shifts
    wanted[seen.interactions.row_index, seen.interactions.indexes] = -np.inf
    lists, best = scorer.top(seen, seen.interactions, n, shifts, liking, 2), -np.sort(-wanted)[:, :n]
    np.testing.assert_allclose(lists.scores, best[np.isfinite(best)], atol=2e-4)
    np.testing.assert_allclose(lists.scores, wanted[lists.queries, lists.items], atol=2e-4)


def test_a_signals_credits_add_up_to_its_score():
    rng = np.random.default_rng(0)
    scorer, seen = scorer_of(history(40, 60, 20, weighted=True), 5, rng)
    pairs, owners = sparse([1] * 40, 60, rng), seen.interactions.row_index
    for signal in scorer.signals:
        credits = signal.credits(seen, np.arange(len(owners)), pairs.indexes[owners])
        totals, scores = np.bincount(owners, credits, 40), signal.scores(seen, pairs)
        if signal is scorer.signals[0]:
            totals = totals.clip(0) + signal.levels[pairs.indexes]
        np.testing.assert_allclose(totals, 0 if isinstance(signal, Shared) else scores, atol=1e-4)


def test_the_fit_recovers_the_weights_and_finds_the_useless_signal():
    rng, truth = np.random.default_rng(0), np.zeros((3, 3 + CONTEXT), np.float32)
    truth[0, [0, 1, 3]], truth[1, [3, 4]] = (-0.2, 0.3, 1), (0.7, -0.4)
    logs, context = rng.standard_normal((4000, 3, 32), np.float32), rng.standard_normal((4000, CONTEXT), np.float32)
    context[:, 0] = 1
    logits = np.einsum("itm,ts,ism->im", logs, truth[:, :3], logs) + np.einsum(
        "itm,tu,iu->im", logs, truth[:, 3:], context
    )
    chosen = np.eye(32, dtype=np.float32)[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    estimate = fit_weights(Choices(logs, context, chosen, 0 * chosen), np.zeros_like(truth), 10, 1)
    np.testing.assert_allclose(estimate.weights, truth, atol=0.07)
    assert abs(estimate.worth(np.arange(3) == 2)) < 0.001 < 0.1 < estimate.worth(np.arange(3) == 1)


def test_no_answer_is_in_its_query_or_left_for_the_terms():
    seen = history(400, 90, 30)
    seen = dataclasses.replace(seen, times=seen.times // 50)
    validation = validation_of(seen, np.random.default_rng(0))
    rest, held = (
        np.delete(seen.times, validation.places),
        np.bincount(seen.interactions.indexes[validation.places], minlength=90),
    )
    assert rest.max() < np.quantile(seen.times, 0.95)
    assert np.isin(seen.times, rest.max() + 1).sum() == np.isin(seen.times[validation.places], rest.max() + 1).sum()
    for queries in validation.anytime, validation.upcoming:
        answers = dense(queries.answers, 1)
        assert answers.any(axis=1).all()
        assert not (answers * (dense(queries.history.interactions, 1) + dense(queries.skips, 1))).any()
        assert held[queries.answers.indexes].all()
