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
    """Return the relevance of each of `items` to the user beside it, by index. An unknown item scores 0."""
    fitted = listing.lister.fitted
    item_count = len(fitted.ids[ITEMS])
    found = np.zeros(len(users))
    known = np.flatnonzero(items < item_count)
    by_user = known[np.argsort(users[known], kind="stable")]
    for block in blocks(len(by_user), _PAIRS_PER_BATCH):
        owners = users[by_user[block]]
        offsets = np.append(np.flatnonzero(np.diff(owners, prepend=-1)), len(owners))
        for some_users in blocks(len(offsets) - 1, _USERS_PER_BATCH):
            edges = offsets[some_users.start : some_users.stop + 1]
            places = by_user[block][edges[0] : edges[-1]]
            pairs = Sparse(edges - edges[0], items[places], np.zeros(len(places), np.float32), None, item_count)
            audience = Audience.known(fitted, owners[edges[:-1]])
            found[places] = np.exp(listing.scores(audience, pairs), dtype=np.float64)
    return found


def best_users(listing: Listing, items: np.ndarray, n: int) -> Lists:
    """Return, for each of `items`, a list of the `n` users to whom it is most relevant, with their log scores.

    The users are scored in batches, and each batch is merged with the best so far.
    """
    fitted = listing.lister.fitted
    listing = dataclasses.replace(listing, scorer=listing.scorer and listing.scorer.among(items))
    best = dataclasses.replace(tables.empty(0), offsets=np.zeros(len(items) + 1, np.int64))
    batch_size = min(_USERS_PER_BATCH, 1 + _PAIRS_PER_BATCH // max(len(items), 1))
    for block in blocks(len(fitted.ids[USERS]), batch_size):
        users = np.arange(block.start, block.stop, dtype=np.int32)
        audience = Audience.known(fitted, users)
        pairs = every_pair(len(users), items, len(fitted.ids[ITEMS]))
        by_user = listing.scores(audience, pairs)
        by_user[shared_entries(pairs, listing.skips(audience))] = -np.inf
        by_item = by_user.reshape(len(users), -1).T.ravel()
        batch = Sparse(offsets_of(np.full(len(items), len(users))), np.tile(users, len(items)), by_item, None, 0)
        best = best_of(side_by_side([best, batch]), n).pairs(len(items), 0)
    return best_of(best, n)


def vectors(fitted: Fitted, side: int) -> np.ndarray:
    """Return one side's exposure vectors, with one more column that adds the item's popularity to a dot product."""
    factors = fitted.exposure.vectors[side]
    levels = Propensity(fitted.exposure, fitted.ranker.counts, fitted.ranker.users).levels
    return np.column_stack([factors, levels if side == ITEMS else np.ones(len(factors), np.float32)])
