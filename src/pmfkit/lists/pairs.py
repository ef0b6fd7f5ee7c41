"""Relevance beyond a user's own list: of any pairs, from an item's side, and as vectors for a database."""

import dataclasses

import numpy as np

from pmfkit.backends import ITEMS, USERS
from pmfkit.data.sparse import Sparse, offsets_of, side_by_side
from pmfkit.fitted.state import Fitted
from pmfkit.lists.audience import Audience
from pmfkit.lists.listing import Listing, every_pair
from pmfkit.ranking import tables
from pmfkit.ranking.exposure import Propensity
from pmfkit.ranking.terms import shared_entries
from pmfkit.ranking.top_n import Lists, best_of
from pmfkit.threads import blocks

_PAIRS_PER_BATCH = 1_000_000
_USERS_PER_BATCH = 20_000


def scores(listing: Listing, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """An unknown item scores 0."""
    fitted, found = listing.lister.fitted, np.zeros(len(users))
    count = len(fitted.ids[ITEMS])
    order = np.flatnonzero(items < count)
    order = order[np.argsort(users[order], kind="stable")]
    for block in blocks(len(order), _PAIRS_PER_BATCH):
        own = users[order[block]]
        offsets = np.append(np.flatnonzero(np.diff(own, prepend=-1)), len(own))
        for some in blocks(len(offsets) - 1, _USERS_PER_BATCH):
            edges = offsets[some.start : some.stop + 1]
            places = order[block][edges[0] : edges[-1]]
            pairs = Sparse(edges - edges[0], items[places], np.zeros(len(places), np.float32), None, count)
            found[places] = np.exp(listing.scores(Audience.known(fitted, own[edges[:-1]]), pairs), dtype=np.float64)
    return found


def best_users(listing: Listing, items: np.ndarray, n: int) -> Lists:
    """Lists whose queries are `items`, and whose entries are users, with their log scores."""
    fitted, listing = (
        listing.lister.fitted,
        dataclasses.replace(listing, scorer=listing.scorer and listing.scorer.among(items)),
    )
    best = dataclasses.replace(tables.empty(0), offsets=np.zeros(len(items) + 1, np.int64))
    for block in blocks(len(fitted.ids[USERS]), min(_USERS_PER_BATCH, 1 + _PAIRS_PER_BATCH // max(len(items), 1))):
        users = np.arange(block.start, block.stop, dtype=np.int32)
        audience, pairs = Audience.known(fitted, users), every_pair(len(users), items, len(fitted.ids[ITEMS]))
        found = listing.scores(audience, pairs)
        found[shared_entries(pairs, listing.skips(audience))] = -np.inf
        offsets, found = offsets_of(np.full(len(items), len(users))), found.reshape(len(users), -1).T.ravel()
        lists = best_of(side_by_side([best, Sparse(offsets, np.tile(users, len(items)), found, None, 0)]), n)
        best = lists.pairs(len(items), 0)
    return best_of(best, n)


def vectors(fitted: Fitted, side: int) -> np.ndarray:
    """Their dot product is the exposure model's propensity."""
    own, ranker = fitted.exposure.vectors[side], fitted.ranker
    levels = Propensity(fitted.exposure, ranker.counts, ranker.users).levels
    return np.column_stack([own, levels if side == ITEMS else np.ones(len(own), np.float32)])
