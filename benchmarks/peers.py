"""Other libraries, each giving its predictions for a split's test pairs and the seconds that it took to fit.

Converting the ratings to a library's own format is not timed.
"""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from common import THREADS, Split, timed
from threadpoolctl import threadpool_limits

Result = tuple[np.ndarray, float]


def _frame(split: Split) -> Any:
    import pandas

    train = split.train
    return pandas.DataFrame({"user_id": train.user_index, "item_id": train.item_index, "rating": split.matrix.data})


def _scores(split: Split, users: np.ndarray, items: np.ndarray, biases: Any = None, mean: float = 0.0) -> np.ndarray:
    """An unknown id has factors and a bias of zero."""
    i, j = split.pairs
    scores = mean + (np.pad(users, ((0, 1), (0, 0)))[i] * np.pad(items, ((0, 1), (0, 0)))[j]).sum(axis=1)
    return scores if biases is None else scores + np.append(biases[0], 0)[i] + np.append(biases[1], 0)[j]


def surprise_model(split: Split, name: str = "SVD") -> tuple[Any, float]:
    import surprise

    reader = surprise.Reader(rating_scale=(split.matrix.data.min(), split.matrix.data.max()))
    ratings = surprise.Dataset.load_from_df(_frame(split), reader).build_full_trainset()
    return timed(getattr(surprise, name)(random_state=0).fit, ratings)


def surprise(split: Split, name: str = "SVD") -> Result:
    model, seconds = surprise_model(split, name)
    return np.array([model.predict(*pair).est for pair in np.column_stack(split.pairs).tolist()]), seconds


def cmfrec(split: Split, **options: Any) -> Result:
    from cmfrec import CMF

    model, seconds = timed(CMF(nthreads=THREADS, verbose=False, **options).fit, split.matrix.tocoo())
    return _scores(split, model.A_, model.B_, (model.user_bias_, model.item_bias_), model.glob_mean_), seconds


def lenskit(split: Split, **options: Any) -> Result:
    from lenskit.als import BiasedMFScorer
    from lenskit.data import from_interactions_df

    model = BiasedMFScorer(**options)
    _, seconds = timed(model.train, from_interactions_df(_frame(split)))
    biases = model.bias.user_biases, model.bias.item_biases
    return _scores(split, model.user_embeddings, model.item_embeddings, biases, model.bias.global_bias), seconds


def smurff(split: Split, sweeps: int = 200) -> Result:
    """Bayesian PMF at rank 32, with the noise learned."""
    import smurff

    train, (i, j), shape = split.matrix.tocoo(), split.pairs, np.add(split.shape, 1)
    mean, std = train.data.mean(), train.data.std()
    keys, places = np.unique(i.astype(np.int64) * shape[1] + j, return_inverse=True)
    burn_in = sweeps // 10
    session = smurff.TrainSession(
        num_latent=32, burnin=burn_in, nsamples=sweeps - burn_in, num_threads=THREADS, verbose=0, seed=1
    )
    session.addTrainAndTest(
        scipy.sparse.coo_matrix(((train.data - mean) / std, train.coords), shape),
        scipy.sparse.coo_matrix((np.ones(len(keys)), np.divmod(keys, shape[1])), shape),
        smurff.AdaptiveNoise(1.0, 10.0),
    )

    def run() -> None:
        session.init()
        while session.step():
            pass

    with threadpool_limits(1, "blas"):
        _, seconds = timed(run)
    found = {int(p.coords[0]) * shape[1] + int(p.coords[1]): p.pred_avg for p in session.getTestPredictions()}
    return mean + std * np.array([found[key] for key in keys])[places], seconds


def myfm(split: Split, implicit: bool, features: Sequence[Any] = ()) -> Result:
    """Rank 32 and 200 sweeps. With `implicit`, each side also has a block of who rated what: "SVD++".

    Each of `features` is a sparse matrix with a row for every training rating, and then for every test rating.
    """
    import myfm

    rated = split.matrix.copy()
    rated.data[:] = 1
    rated.resize(np.add(split.shape, 1))
    blocks, groups = [], [part.shape[1] for part in features]
    table, count = scipy.sparse.hstack(features, "csr") if features else None, len(split.train)
    known, asked = (None, None) if table is None else (table[:count], table[count:])
    for side in rated, rated.T.tocsr():
        parts = [scipy.sparse.identity(side.shape[0])]
        parts += [scipy.sparse.diags(np.diff(side.indptr).clip(1) ** -0.5) @ side] * implicit
        blocks.append(scipy.sparse.hstack(parts, "csr"))
        groups += [part.shape[1] for part in parts]

    def relations(*indexes: np.ndarray) -> list[Any]:
        return [myfm.RelationBlock(index, block) for index, block in zip(indexes, blocks, strict=True)]

    model, train = myfm.MyFMRegressor(rank=32), relations(split.train.user_index, split.train.item_index)
    options = {"n_iter": 200, "n_kept_samples": 180, "group_shapes": groups, "callback": lambda *_: (False, None)}
    _, seconds = timed(model.fit, known, split.matrix.data, X_rel=train, **options)
    return model.predict(asked, relations(*split.pairs), n_workers=THREADS), seconds


def implicit_als(split: Split, **options: Any) -> Any:
    from implicit.cpu.als import AlternatingLeastSquares

    interactions = split.matrix.astype(np.float32)
    interactions.data[:] = 1
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(num_threads=THREADS, random_state=0, **options)
        _, seconds = timed(model.fit, interactions, show_progress=False)
    return model, interactions, seconds


def _structure(**fields: Any) -> Any:
    names = [(name, getattr(ctypes, f"c_{kind}")) for kind, text in fields.items() for name in text.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": names})


class Libmf:
    """Calls an installed LIBMF shared library."""

    def __init__(self, path: Path) -> None:
        self._problem = _structure(int="m n", longlong="nnz", void_p="R")
        settings = _structure(int="fun k threads bins epochs", float="p1 p2 q1 q2 eta alpha c", bool="nmf quiet copy")
        self._library = library = ctypes.CDLL(str(path))
        library.mf_get_default_param.restype = settings
        library.mf_train.argtypes = ctypes.POINTER(self._problem), settings
        library.mf_train.restype = ctypes.POINTER(_structure(int="fun m n k", float="b", void_p="P Q"))

    def __call__(self, split: Split, penalty: float = 0.06, epochs: int = 20, rate: float = 0.1) -> Result:
        train = split.train
        entries = np.rec.fromarrays([train.user_index, train.item_index, train.values], dtype="i4,i4,f4")
        settings = self._library.mf_get_default_param()
        settings.k, settings.threads, settings.epochs, settings.eta, settings.quiet = 64, THREADS, epochs, rate, True
        settings.p2 = settings.q2 = penalty
        pointer, seconds = timed(
            self._library.mf_train, self._problem(*split.shape, len(train), entries.ctypes.data), settings
        )
        model = pointer.contents
        tables = [
            np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), (rows, model.k))
            for address, rows in ((model.P, model.m), (model.Q, model.n))
        ]
        known = (split.pairs[0] < model.m) & (split.pairs[1] < model.n)
        predictions = np.where(known, _scores(split, *tables), model.b)
        self._library.mf_destroy_model(ctypes.byref(pointer))
        return predictions, seconds
