"""Whether each column of a test looks like the same column of the training ratings.

The columns are compared with the training ratings themselves, and not with the model's predictions, so that a poor
model gets a poor verdict and not a doubt about its test.
"""

import math

import numpy as np

from pmfkit.backends import ITEMS, SIDES, USERS
from pmfkit.data import Ratings
from pmfkit.fitted.state import Fitted

_STANDARD_ERRORS = 3  # A difference of this many is no accident of sampling.
_SAMPLE = 100_000


def has_swapped_ids(fitted: Fitted, test: Ratings) -> bool:
    """Return whether the test's ids match the training frequencies clearly better with users and items swapped.

    Each reading is judged by its better side, since an honest test may be all of new users, or all of new items.
    """
    columns = (test.users, test.user_index), (test.items, test.item_index)

    def cosine(column: int, side: int) -> float:
        """Return the cosine between the ids' counts in the test's `column` and on the training ratings' `side`."""
        ids, index = columns[column]
        counts = np.bincount(index, minlength=len(ids))
        trained = np.append(fitted.counts[side], 0.0)
        product = counts @ trained[fitted.indexes(side, ids.values)]
        return float(product / (np.linalg.norm(counts) * np.linalg.norm(trained)))

    as_given = max(cosine(side, side) for side in SIDES)
    swapped = max(cosine(USERS, ITEMS), cosine(ITEMS, USERS))
    standard_error = 1 / math.sqrt(len(test))
    return swapped - as_given > _STANDARD_ERRORS * standard_error


def tail_share(training: np.ndarray, test: np.ndarray) -> float:
    """Return the share of `training` that lies as far out as the median of `test`: about ½ if they are alike.

    It is the smaller of that share for the values and for their sizes. The sizes tell the unit of values whose median
    is near zero in any unit, because they have either sign or are mostly zeros. Being a share, it holds for any skew.
    """
    training = training[:: 1 + len(training) // _SAMPLE]
    sizes = [np.abs(values[values != 0]) for values in (training, test)]
    return min(_share_beyond_median(training, test), _share_beyond_median(*sizes))


def _share_beyond_median(training: np.ndarray, test: np.ndarray) -> float:
    """Return the share of `training` that is under the median of `test` or over it, whichever is smaller.

    The median is taken at whichever end of its confidence interval is nearer, so that few values prove nothing.
    """
    count = min(len(training), len(test))
    if count <= _STANDARD_ERRORS**2:  # The interval has no ends.
        return 1.0
    reach = _STANDARD_ERRORS * 0.5 / math.sqrt(count)
    low, high = np.quantile(test, [0.5 - reach, 0.5 + reach], method="nearest")
    return float(min(np.mean(training <= high), np.mean(training >= low)))
