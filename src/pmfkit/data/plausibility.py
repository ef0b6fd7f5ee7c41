"""Signs that ratings are not what they were read as. Each message says how to settle it."""

import re

import numpy as np
import polars as pl

from pmfkit.data.ratings import Ratings
from pmfkit.errors import PmfkitError, warn
from pmfkit.io import names
from pmfkit.io.cells import Missing
from pmfkit.io.columns import NONE, Roles, looks_like_ids
from pmfkit.io.options import option
from pmfkit.io.terminal import listed
from pmfkit.threads import blocks

_SAMPLE = 50_000
_TYPED_IDS = 20_000  # More ids than this were not typed by hand, and a machine's may well differ only in case.
_ENOUGH = 20  # Fewer ratings have no shape to judge.
# What surveys and databases write for "no answer".
_CODE = re.compile(r"-[1-9]|9|-?(9+[789]|7{2,}|8{2,}|6{3,}|255|3276[78]|65535|214748364[78])")


def check(ratings: Ratings, roles: Roles, missing: Missing) -> None:
    """Warn or raise if the ratings show signs of a misreading, such as codes for "not rated" or a wrong column."""
    sample = ratings.values[:: 1 + len(ratings) // _SAMPLE]
    if not ratings.implicit and not missing.keeps_numbers:
        _check_exact_values(ratings)
    for side, ids in (("user", ratings.users), ("item", ratings.items)):
        if ids.values.dtype == pl.String and len(ids) <= _TYPED_IDS:
            _check_spellings(ratings.source.name, side, ids.values)
    if roles.table.is_matrix:
        return
    for role in sorted(roles.guessed):
        if names.is_attribute(roles.name(roles[role])):
            _warn_of_guess(roles, role, "its name says otherwise")
    may_be_misread = "rating" in roles and ratings.bounds is None  # Neither ids nor counts have bounds.
    is_guessed_rating = may_be_misread and "rating" in roles.guessed and not ratings.implicit
    if is_guessed_rating and names.is_tally(roles.name(roles["rating"])):
        advice = f"to read counts, set {option('implicit', True)}, or to count each row once, {option('rating', NONE)}"
        _warn_of_guess(roles, "rating", f"its name is that of a count; {advice}")
    elif len(sample) >= _ENOUGH and may_be_misread and "rating" not in roles.told:
        _check_values(ratings, roles, sample)
    guessed = sorted(roles.guessed - {"rating"})
    if guessed and not ratings.implicit and ratings.source.duplicates > max(len(ratings), _ENOUGH):
        _warn_of_guess(roles, guessed[0], "most rows then repeat a user and an item, and were dropped")


def _check_exact_values(ratings: Ratings) -> None:
    """Warn or raise if some value seems to mean "not rated". A bound, such as ">999", is no such code."""
    exact = ratings.values if ratings.bounds is None else ratings.values[ratings.bounds == 0]
    if len(exact):
        sample = exact[:: 1 + len(exact) // _SAMPLE]
        _check_codes(ratings.source.name, exact, sample)
        _check_zeros(ratings, sample)


def _check_spellings(name: str, side: str, ids: pl.Series) -> None:
    """Warn if two ids differ only in case, spacing or a final full stop."""
    plain = ids.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_suffix(".")
    for text in plain.filter(plain.is_duplicated()).head(1):
        warn(f"{name}: {listed(ids.filter(plain == text))} are different {side}s: if they are one, spell them alike")


def _check_codes(name: str, values: np.ndarray, sample: np.ndarray) -> None:
    """Raise or warn if a value such as -1 or 99 seems to be a code for "not rated".

    Such a code is spelled like one, lies apart from the scale, and is too common for a typing error.
    """
    extremes = float(values.min()), float(values.max())
    if not any(map(_is_code, extremes)) and len(np.unique(sample[:1000])) > 100:
        return
    levels = np.union1d(sample, extremes).tolist()
    few = max(3, min(len(values) // 1000, 20))
    # A typing error beyond the code must not hide it, so each end loses its codes and its all but unused levels.
    ends = []
    for end in (0, -1):
        for _ in range(4):
            if len(levels) > 2 and (_is_code(levels[end]) or _is_typo_beyond_code(sample, levels, end)):
                ends.append(levels.pop(end))
    low, high = levels[0], levels[-1]
    for code in filter(_is_code, ends):
        gap = max(low - code, code - high)
        is_far = gap >= (high - low) * (1 if len(levels) > 3 else 10)
        is_only_negative = code < 0 <= min(low, *(abs(code) if other == code else other for other in ends))
        if not (is_far or (is_only_negative and len(levels) > 3 and high >= 4)):
            continue
        count = sum(int((values[rows] == code).sum()) for rows in blocks(len(values), 1 << 20))
        if count <= few:
            continue
        found = f"{name}: {count:,} ratings are {code:.0f}, which lies apart from the rest"
        advice = (
            f"set {option('missing', int(code))} if that means not rated, or {option('missing', 'nan')} to keep them"
        )
        if is_far or gap > 1:
            raise PmfkitError(f"{found}: {advice}")
        if high >= 5:  # A scale may run from -1 through 0.
            warn(f"{found}: {advice}")


def _is_code(value: float) -> bool:
    return value % 1 == 0 and _CODE.fullmatch(f"{value:.0f}") is not None


def _is_typo_beyond_code(sample: np.ndarray, levels: list[float], end: int) -> bool:
    """Whether the level at `end` (0 or -1) is all but unused, and the next level inwards is spelled like a code."""
    inner_level = levels[1 if end == 0 else -2]
    return _is_code(inner_level) and int(np.count_nonzero(sample == levels[end])) <= 3


def _check_zeros(ratings: Ratings, sample: np.ndarray) -> None:
    """Warn if star ratings have a point mass at 0. Opinions thin out at the bottom, so it may mean "not rated"."""
    zeros = np.count_nonzero(sample == 0)
    rest = sample[sample != 0]
    if len(sample) < _ENOUGH or 5 * zeros < len(sample) or not _looks_like_stars(rest):
        return
    if 2 * zeros > len(sample) or zeros > 5 * np.count_nonzero(rest <= 1) + _ENOUGH:
        warn(
            f"{ratings.source.name}: {zeros / len(sample):.0%} of the ratings are 0: set {option('missing', 0)} "
            f"if that means not rated, or {option('missing', 'nan')} to keep them"
        )


def _check_values(ratings: Ratings, roles: Roles, sample: np.ndarray) -> None:
    """Warn if counts look like stars, or if a column taken for the rating by position looks like ids or counts."""
    name = roles.table.name
    label = roles.table.label(roles["rating"])
    is_amount = any(
        names.closeness(roles.name(roles["rating"]), meaning) is not None for meaning in ("count", "weight")
    )
    if ratings.implicit and not is_amount:
        cells = roles.cells(roles["rating"]).cast(pl.Float64, strict=False).drop_nulls().to_numpy()
        if _looks_like_stars(cells[cells > 0]):
            warn(
                f"{name}: {label} was read as counts, but looks like stars: set {option('rating', NONE)} "
                f"to count each row once, or {option('rating', roles.key(roles['rating']))} to keep it"
            )
    if "rating" not in roles.guessed or (sample % 1).any() or np.quantile(sample, 0.9) <= 5:
        return
    if looks_like_ids(pl.Series(sample)) or (sample.max() > 10 and _describes_a_side(ratings)):
        _warn_of_guess(
            roles, "rating", f"its values look like ids; if there is no rating, set {option('rating', NONE)}"
        )
    elif not ratings.implicit and _looks_like_counts(sample):
        _warn_of_guess(roles, "rating", f"its values look like counts; if they are, set {option('implicit', True)}")


def _looks_like_stars(values: np.ndarray) -> bool:
    """Whether the values have a few levels from 0 to 10, and are not bunched at the bottom as counts are."""
    levels = np.unique(values)
    return (
        3 < len(levels) <= 20
        and levels[0] > 0
        and levels[-1] <= 10
        and values.mean() > (2 * levels[0] + levels[-1]) / 3
    )


def _looks_like_counts(values: np.ndarray) -> bool:
    """Whether the values are at least 0 and have a long tail, which puts their mean well above their median."""
    top = np.quantile(values, 0.98, method="lower")
    return bool(values.min() >= 0 and top > 10 and np.minimum(values, top).mean() > 1.5 * np.median(values))


def _describes_a_side(ratings: Ratings) -> bool:
    """Whether the user alone, or the item alone, fixes the value, as it does an age or a category."""
    head = slice(_SAMPLE)
    values = ratings.values[head]
    users = ratings.offsets.searchsorted(np.arange(len(values)), "right")
    for index in (users, ratings.item_index[head]):
        _, first, groups = np.unique(index, return_index=True, return_inverse=True)
        if len(values) - len(first) >= _ENOUGH and (values == values[first][groups]).all():
            return bool(values.min() < values.max())
    return False


def _warn_of_guess(roles: Roles, role: str, why: str) -> None:
    """Warn that the column taken for `role` by its position may be the wrong one, and say `why`."""
    warn(
        f"{roles.table.name}: {roles.table.label(roles[role])} was taken for the {role} by its position, but {why}; "
        f"{option(role)} chooses another column, or confirms this one"
    )
