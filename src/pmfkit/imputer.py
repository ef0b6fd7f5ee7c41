"""Missing-value imputation as a scikit-learn transformer. Only this module needs scikit-learn."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from pmfkit import checks
from pmfkit.errors import needs_extra
from pmfkit.impute.censored import exact_cells
from pmfkit.impute.choice import fit_table
from pmfkit.impute.frames import bounds_at, with_limits
from pmfkit.inference.options import Method

with needs_extra("sklearn"):
    from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
from pmfkit.threads import check_not_forked


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fills NaNs and censored cells, such as "<0.4", with their posterior means under a model of the training rows.

    Args:
        method, same_units, kinds: As for `pmfkit.complete`. A categorical column gets its likeliest code.
        sample_posterior: Each `transform` gives another draw from the posterior instead, for multiple imputation.
    """

    def __init__(
        self,
        method: Method | None = None,
        *,
        same_units: bool = False,
        kinds: Mapping[Any, str] | None = None,
        sample_posterior: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method = method
        self.same_units = same_units
        self.kinds = kinds
        self.sample_posterior = sample_posterior
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Imputer:
        """Fit a model to the rows of `X`, in which NaN is a blank. `y` is ignored."""
        check_not_forked()
        checks.choice("sample_posterior", self.sample_posterior, (True, False))
        X, bounds = with_limits(X)
        table = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan")
        if hasattr(self, "feature_names_in_"):
            table = pl.from_numpy(table, list(self.feature_names_in_), orient="row")
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = int(check_random_state(seed).randint(2**31))
        needs = {"sample_posterior": self.sample_posterior}
        settings = self.method, self.same_units, self.kinds, needs, {"seed": seed}
        grid, self.model_ = fit_table(table, *settings, folds_in=True, bounds=bounds)
        self.places_, self.generator_ = grid.places, np.random.default_rng(int(seed))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return `X` with its NaNs filled. Training rows are filled like any others, so later steps see both alike."""
        check_not_forked()
        check_is_fitted(self)
        X, found = with_limits(X)
        out = validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite="allow-nan", copy=True)
        matrix, bounds = out[:, self.places_], bounds_at(found, self.places_, len(out))
        if self.sample_posterior:
            seed = int(self.generator_.integers(2**63))
            fills = [drawn[0] for drawn in self.model_.draws(matrix, bounds, 1, seed)]
        else:
            fills = [each.values for each in self.model_.fills(matrix, bounds, 0.9)]
        for place, cells, values in zip(self.places_, exact_cells(matrix, bounds).T, fills, strict=True):
            out[np.isnan(cells), place] = values
        return out

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
