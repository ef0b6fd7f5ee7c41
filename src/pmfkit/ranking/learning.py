"""Learn a blend from validation queries whose answers the terms have not seen, and drop signals that earn nothing."""

import dataclasses

import numpy as np

from pmfkit.backends import ITEMS
from pmfkit.data.sparse import Sparse
from pmfkit.ranking.blend import Blend
from pmfkit.ranking.choices import Choices, Estimate, fit_weights
from pmfkit.ranking.exposure import Exposure, folded_in
from pmfkit.ranking.history import History
from pmfkit.ranking.ranker import Ranker
from pmfkit.ranking.scorer import NO_LIKING, Scorer
from pmfkit.ranking.terms import ItemItem, Shared, Signal
from pmfkit.ranking.validation import Queries
from pmfkit.threads import blocks, run

_CANDIDATES = 64
_SOME_ANSWERS = 2000  # Enough to choose candidates by, or to show a blend its mistakes.
_MOST_CHECKS = 4
_MISTAKEN = 0.03  # The nats for each interaction that a blend gains from seeing its own lists, if they were wrong.
_DISCOUNT = 0.4  # Each of a user's n answers weighs n to minus this: an active user counts more, but not in proportion.
_FLOOR = 0.3  # Of a signal's mean over the held-out interactions. Far below it, all values count alike.
_PRICE = 0.004  # The nats for each interaction that a signal must earn to double the time of a list.
_ENTRY_COST = 30  # Adding an entry of a table takes as long as this many steps of a dot product.
_RIDGES = 3.0, 100.0  # For any time, and for what is next: the latest interactions share a few users and one moment.
_FEWEST_USERS = 50
_USERS_PER_TASK = 256


def learn_blend(ranker: Ranker, exposure: Exposure, queries: Queries, cold_users: bool, threads: int) -> Blend | None:
    """A rough blend chooses the candidates of some users. The blend fitted to those then chooses everyone's.
    It may still favour items unlike any of those, so it is fitted to some of its own lists too, until that adds little.

    None if too few users interacted with any of them.
    """
    vectors = folded_in(exposure, ranker.counts, queries.history.interactions, threads)
    queries = dataclasses.replace(queries, history=dataclasses.replace(queries.history, vectors=vectors))
    queries = queries.with_cold_users() if cold_users else queries
    rough = _rough(ranker, exposure, queries)
    ridge = _RIDGES[ranker.trend is not None]
    some = queries.every(1 + len(queries.answers.indexes) // _SOME_ANSWERS)
    first = _choices(rough, some, threads)
    weights = rough.blend.weights
    weights = fit_weights(first, weights, ridge, threads).weights if len(first) >= _FEWEST_USERS else weights
    blend = dataclasses.replace(rough.blend, weights=weights)
    latest = _choices(rough.under(blend), queries, threads)
    if len(latest) < _FEWEST_USERS:
        return None
    choices = first.joined(latest)
    costs = np.array([_cost(signal, queries.history) for signal in rough.signals]) / exposure.vectors[ITEMS].size
    estimate, kept = _pruned(fit_weights(choices, blend.weights, ridge, threads), _PRICE * costs)
    choices, latest, blend = choices.only(kept), latest.only(kept), blend.only(kept)
    for _ in range(_MOST_CHECKS):
        weights = estimate.weights
        own = _choices(rough.under(dataclasses.replace(blend, weights=weights)), some, threads)
        estimate = fit_weights(choices := choices.joined(own), weights, ridge, threads)
        if own.softmax(estimate.weights)[0] - own.softmax(weights)[0] <= _MISTAKEN * own.chosen.sum():
            break
    terms = {term: np.isin(blend.signals, list(own)) for term, own in ranker.signals(exposure).items()}
    earned = {term: max(estimate.worth(own), 0.0) for term, own in terms.items() if own.any()}
    normalizers = latest.softmax(estimate.weights)[1].normalizers
    contexts = latest.context.astype(np.float64)
    intercepts = np.linalg.solve(contexts.T @ contexts + np.diag([0, 1, 1, 1]), -contexts.T @ normalizers)
    return dataclasses.replace(blend, weights=estimate.weights, intercepts=intercepts.astype(np.float32), earned=earned)


def _rough(ranker: Ranker, exposure: Exposure, queries: Queries) -> Scorer:
    """Puts each signal on a scale that suits the held-out interactions, and weighs the personal ones alike."""
    signals = {name: signal for term in ranker.signals(exposure).values() for name, signal in term.items()}
    if queries.history.times is None:
        signals = {name: signal for name, signal in signals.items() if not getattr(signal, "decay", None)}
    scorer = Scorer(ranker, exposure, Blend.plain(sorted(signals, key=lambda name: isinstance(signals[name], Shared))))
    values, traits = scorer.values(queries.history, queries.answers), ranker.traits(queries.history)
    shared, means = np.array([isinstance(signal, Shared) for signal in scorer.signals]), values.mean(axis=1)
    floors = np.array(
        [getattr(s, "floor", _FLOOR * mean or 1) for s, mean in zip(scorer.signals, means, strict=True)], np.float32
    )
    gains = np.exp(-np.log(values + floors[:, None]).mean(axis=1))
    spread = np.array([isinstance(signal, ItemItem) for signal in scorer.signals])
    gains, floors = np.where(spread, 1 / floors, gains), np.where(spread, 1, floors * gains)  # As the scan needs.
    weights = scorer.blend.weights.copy()
    weights[1:] *= np.where(shared, 0.6, 2)[1:, None] / len(shared)
    ranges = np.array([traits.min(axis=0), traits.max(axis=0)], np.float32)
    least = [s.values[ranker.counts > 0].min() if isinstance(s, Shared) else 0 for s in scorer.signals]
    scaled = dataclasses.replace(scorer.blend, gains=gains, floors=floors, least=np.array(least, np.float32))
    return scorer.under(dataclasses.replace(scaled, weights=weights, ranges=ranges))


def _choices(scorer: Scorer, queries: Queries, threads: int) -> Choices:
    """Each user's best items by `scorer`, if they interacted with any. Only the top of a list matters."""
    history, answers, count = queries.history, queries.answers, len(scorer.ranker.counts)
    lists = scorer.top(history, queries.skips, _CANDIDATES, np.zeros(count), NO_LIKING, threads)
    items, owners = np.full((len(history), _CANDIDATES), -1, np.int32), answers.row_index
    items[lists.queries, lists.positions - 1] = lists.items
    entries, positions = np.divmod(np.flatnonzero(items[owners] == answers.indexes[:, None]), _CANDIDATES)
    chosen, owners = np.zeros(items.shape, np.float32), owners[entries]
    chosen[owners, positions] = np.diff(answers.offsets)[owners] ** -_DISCOUNT
    users = np.unique(owners)
    logs = np.empty((len(users), len(scorer.signals), _CANDIDATES), np.float32)

    def fill(block: slice) -> None:
        own, candidates = history.take(users[block]), items[users[block]].ravel().clip(0)
        pairs = Sparse(np.arange(len(own) + 1) * _CANDIDATES, candidates, np.empty(0), None, count)
        logs[block] = scorer.blend.logs(scorer.values(own, pairs)).reshape(-1, len(own), _CANDIDATES).swapaxes(0, 1)

    run(fill, blocks(len(users), _USERS_PER_TASK), threads)
    return Choices(logs, scorer.context(history)[users], chosen[users], (items[users] < 0) * np.float32(-1e9))


def _cost(signal: Signal, history: History) -> float:
    """For one user's list, in steps of a dot product."""
    if not isinstance(signal, ItemItem):
        return 0.0
    lengths = np.diff(signal.table.offsets)[history.interactions.indexes[signal.weights(history) > 0]]
    return _ENTRY_COST * int(lengths.sum()) / len(history)


def _pruned(estimate: Estimate, prices: np.ndarray) -> tuple[Estimate, np.ndarray]:
    """Backward elimination, of any signal but the first. Also a mask of those that are left."""
    kept = np.ones(len(prices), bool)
    while kept.sum() > 1:
        each = np.eye(kept.sum(), dtype=bool)[1:]
        profits = np.array([estimate.worth(signal) for signal in each]) - prices[kept][1:]
        if profits.min() > 0:
            break
        estimate, kept[np.flatnonzero(kept)[1 + profits.argmin()]] = estimate.without(each[profits.argmin()]), False
    return estimate, kept
