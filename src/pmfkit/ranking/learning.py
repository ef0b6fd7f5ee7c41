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

_CANDIDATES = 64  # The softmax is over this many of each query's best items.
_SOME_ANSWERS = 2000  # Enough to choose candidates by, or to show a blend its mistakes.
_MOST_REFITS = 4
_SMALL_GAIN = 0.03  # Refitting stops once it gains fewer nats than this for each answer in the blend's own lists.
_DISCOUNT = 0.4  # Each of a user's n answers weighs n to minus this: an active user counts more, but not in proportion.
_FLOOR = 0.3  # Of a signal's mean over the held-out interactions. Far below it, all values count alike.
_PRICE = 0.004  # The nats for each interaction that a signal must earn to double the time of a list.
_ENTRY_COST = 30  # Adding an entry of a table takes as long as this many steps of a dot product.
_RIDGES = 3.0, 100.0  # For any time, and for what is next: the latest interactions share a few users and one moment.
_FEWEST_USERS = 50
_USERS_PER_TASK = 256


def learn_blend(ranker: Ranker, exposure: Exposure, queries: Queries, cold_users: bool, threads: int) -> Blend | None:
    """Learn the blend of the ranker's signals that best finds the answers of the validation `queries`.

    The weights are fitted to a softmax over each query's best items, and those depend on the weights, so the two are
    found in turns. The result is None if too few queries have an answer among their best items.
    """
    vectors = folded_in(exposure, ranker.counts, queries.history.interactions, threads)
    queries = dataclasses.replace(queries, history=dataclasses.replace(queries.history, vectors=vectors))
    queries = queries.with_cold_users() if cold_users else queries
    some_queries = queries.every(1 + len(queries.answers.indexes) // _SOME_ANSWERS)
    ridge = _RIDGES[ranker.trend is not None]

    # A rough blend chooses the candidates of some queries. The blend that is fitted to those chooses them for all.
    scorer = _rough_scorer(ranker, exposure, queries)
    blend = scorer.blend
    first = _choices(scorer, some_queries, threads)
    if len(first) >= _FEWEST_USERS:
        blend = dataclasses.replace(blend, weights=fit_weights(first, blend.weights, ridge, threads).weights)
    second = _choices(scorer.under(blend), queries, threads)
    if len(second) < _FEWEST_USERS:
        return None

    choices = first.joined(second)
    costs = np.array([_cost(signal, queries.history) for signal in scorer.signals]) / exposure.vectors[ITEMS].size
    estimate, kept = _pruned(fit_weights(choices, blend.weights, ridge, threads), _PRICE * costs)
    choices, second, blend = choices.only(kept), second.only(kept), blend.only(kept)

    # The blend may favour items unlike any candidate so far, so it is fitted to its own lists too.
    for _ in range(_MOST_REFITS):
        weights = estimate.weights
        own_lists = _choices(scorer.under(dataclasses.replace(blend, weights=weights)), some_queries, threads)
        choices = choices.joined(own_lists)
        estimate = fit_weights(choices, weights, ridge, threads)
        gain = own_lists.softmax(estimate.weights)[0] - own_lists.softmax(weights)[0]
        if gain <= _SMALL_GAIN * own_lists.chosen.sum():
            break

    masks = {term: np.isin(blend.signals, list(signals)) for term, signals in ranker.signals(exposure).items()}
    earned = {term: max(estimate.worth(mask), 0.0) for term, mask in masks.items() if mask.any()}
    intercepts = _intercepts(second, estimate.weights)
    return dataclasses.replace(blend, weights=estimate.weights, intercepts=intercepts, earned=earned)


def _intercepts(choices: Choices, weights: np.ndarray) -> np.ndarray:
    """Regress minus the softmax's log normaliser on the context, so that each user's scores add up to about 1."""
    normalizers = choices.softmax(weights)[1].normalizers
    contexts = choices.context.astype(np.float64)
    return np.linalg.solve(contexts.T @ contexts + np.diag([0, 1, 1, 1]), -contexts.T @ normalizers).astype(np.float32)


def _rough_scorer(ranker: Ranker, exposure: Exposure, queries: Queries) -> Scorer:
    """Return a scorer to start from, whose signals are scaled to suit the queries' answers and have guessed weights."""
    by_name = ranker.signals_by_name(exposure)
    if queries.history.times is None:
        by_name = {name: signal for name, signal in by_name.items() if not getattr(signal, "decay", None)}
    shared_last = sorted(by_name, key=lambda name: isinstance(by_name[name], Shared))
    scorer = Scorer(ranker, exposure, Blend.plain(shared_last))
    signals = scorer.signals
    is_shared = np.array([isinstance(signal, Shared) for signal in signals])
    is_item_item = np.array([isinstance(signal, ItemItem) for signal in signals])

    # The gains centre each signal's z on zero over the answers, except that the scan needs an item-item floor of 1.
    values = scorer.values(queries.history, queries.answers)
    means = values.mean(axis=1)
    floors = np.array([getattr(s, "floor", _FLOOR * m or 1) for s, m in zip(signals, means, strict=True)], np.float32)
    gains = np.exp(-np.log(values + floors[:, None]).mean(axis=1))
    gains, floors = np.where(is_item_item, 1 / floors, gains), np.where(is_item_item, 1, floors * gains)

    weights = scorer.blend.weights.copy()
    weights[1:] *= np.where(is_shared, 0.6, 2)[1:, None] / len(signals)
    traits = ranker.traits(queries.history)
    ranges = np.array([traits.min(axis=0), traits.max(axis=0)], np.float32)
    least = np.array([s.values[ranker.counts > 0].min() if isinstance(s, Shared) else 0 for s in signals], np.float32)
    blend = dataclasses.replace(scorer.blend, gains=gains, floors=floors, least=least, weights=weights, ranges=ranges)
    return scorer.under(blend)


def _choices(scorer: Scorer, queries: Queries, threads: int) -> Choices:
    """Take each query's best items under `scorer` as its candidates, since only the top of a list matters.

    A query that has no answer among its candidates is left out.
    """
    history, answers = queries.history, queries.answers
    item_count = len(scorer.ranker.counts)
    lists = scorer.top(history, queries.skips, _CANDIDATES, np.zeros(item_count), NO_LIKING, threads)
    items = np.full((len(history), _CANDIDATES), -1, np.int32)
    items[lists.queries, lists.positions - 1] = lists.items

    owners = answers.row_index
    found, positions = np.divmod(np.flatnonzero(items[owners] == answers.indexes[:, None]), _CANDIDATES)
    owners = owners[found]
    chosen = np.zeros(items.shape, np.float32)
    chosen[owners, positions] = np.diff(answers.offsets)[owners] ** -_DISCOUNT
    users = np.unique(owners)
    logs = np.empty((len(users), len(scorer.signals), _CANDIDATES), np.float32)

    def fill(block: slice) -> None:
        own = history.take(users[block])
        candidates = items[users[block]].ravel().clip(0)
        pairs = Sparse(np.arange(len(own) + 1) * _CANDIDATES, candidates, np.empty(0), None, item_count)
        logs[block] = scorer.blend.logs(scorer.values(own, pairs)).reshape(-1, len(own), _CANDIDATES).swapaxes(0, 1)

    run(fill, blocks(len(users), _USERS_PER_TASK), threads)
    return Choices(logs, scorer.context(history)[users], chosen[users], (items[users] < 0) * np.float32(-1e9))


def _cost(signal: Signal, history: History) -> float:
    """Return the mean time that the signal adds to one user's list, in steps of a dot product."""
    if not isinstance(signal, ItemItem):
        return 0.0
    lengths = np.diff(signal.table.offsets)[history.interactions.indexes[signal.weights(history) > 0]]
    return _ENTRY_COST * int(lengths.sum()) / len(history)


def _pruned(estimate: Estimate, prices: np.ndarray) -> tuple[Estimate, np.ndarray]:
    """Drop the signals that are worth less than their prices, by backward elimination. The first always stays.

    Returns the estimate for the signals that are left, and a mask of them.
    """
    kept = np.ones(len(prices), bool)
    while kept.sum() > 1:
        masks = np.eye(kept.sum(), dtype=bool)[1:]
        profits = np.array([estimate.worth(mask) for mask in masks]) - prices[kept][1:]
        if profits.min() > 0:
            break
        worst = profits.argmin()
        estimate = estimate.without(masks[worst])
        kept[np.flatnonzero(kept)[1 + worst]] = False
    return estimate, kept
