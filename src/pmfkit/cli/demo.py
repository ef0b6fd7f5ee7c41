"""`pmfkit demo`: simulated ratings, where what was learned can be set beside the truth."""

from typing import TYPE_CHECKING, Annotated

import typer

import pmfkit
from pmfkit.cli.shared.groups import given, grouped
from pmfkit.cli.shared.options import Seed, ServerOptions
from pmfkit.cli.shared.output import note, show

if TYPE_CHECKING:
    import polars as pl

    from pmfkit.datasets import Simulation


# A pair for each of the simulation's true dimensions: its low end and its high end.
_GENRES = ["Comedy", "Tragedy", "Western", "Space Opera", "Musical", "Thriller", "Romance", "Heist", "Cartoon", "Epic"]


@grouped
def demo(
    listening: ServerOptions,
    seed: Seed = 0,
    serve: Annotated[bool, typer.Option("--serve", help="Then open a page to rate the simulated items.")] = False,
) -> None:
    """Fit simulated ratings, and compare what is learned with the truth."""
    import polars as pl

    if serve:  # Before the fit, in case the extra is missing.
        from pmfkit import server

    truth = pmfkit.datasets.simulate(seed=seed)
    train, test = pmfkit.split(truth.ratings, seed=seed)
    print(
        f"The data is simulated: {len(truth.ratings):,} ratings by {len(train.users):,} users of "
        f"{len(train.items):,} items, a tenth of them held out.\nThe first run also compiles pmfkit's kernels.\n",
        flush=True,
    )
    model = pmfkit.fit(train, seed=seed, progress=True)
    learned = model.summary()
    scores = pmfkit.evaluate(model, test)

    def table(title: str, names: list[str], *rows: tuple[object, ...]) -> None:
        show(pl.DataFrame(rows, schema=names, orient="row", strict=False), title)

    table(
        "Learned, with nothing tuned",
        [" ", "learned", "true"],
        ("noise std", f"{learned.noise_std:.3f}", f"{truth.noise_std:.3f}"),
        ("prior std", f"{learned.user_prior_std:.3f}", f"{truth.prior_std:.3f}"),
        ("lambda = noise var / prior var", f"{learned.lambda_user:.3f}", f"{truth.regularization:.3f}"),
        (f"dimensions in use, of {learned.rank}", str(learned.effective_rank), str(truth.rank)),
    )
    table(
        "On the held-out ratings",
        [" ", "pmfkit", "compared with"],
        ("RMSE", f"{scores.rmse:.3f}", f"{scores.bias_rmse:.3f} for biases alone"),
        ("inside the 90% interval", f"{scores.coverage:.1%}", "90% if honest"),
        ("nDCG@10", f"{scores.ndcg:.3f}", f"{scores.popularity_ndcg:.3f} for the most popular"),
    )
    user = train.users.values[0]
    best = model.recommend(user, n=5)
    intervals = model.predict(user, best["item"]).select("low", "high")
    show(best.drop("user").hstack(intervals), f"Recommended for user {user}")
    print("Now with your own data: pmfkit fit ratings.csv -o model.pmf")
    if serve:
        # The tour's ratings are unrounded, so that their noise is known. People give stars.
        stars = pmfkit.datasets.simulate(seed=seed, stars=True)
        model = pmfkit.fit(stars.ratings, seed=seed, progress=True)
        server.serve(model, made_up_titles(stars), **given(listening), notify=note, browse=True)


def made_up_titles(truth: Simulation) -> pl.DataFrame:
    """Title each simulated item with a genre for its strongest true factor, so that lists can be judged by eye."""
    import polars as pl

    titles = []
    for item, dimension in enumerate(abs(truth.item_factors).argmax(axis=1)):
        is_high_end = truth.item_factors[item, dimension] > 0
        titles.append(f"Simulated {_GENRES[2 * dimension + is_high_end]} {item}")
    return pl.DataFrame({"item": range(len(titles)), "title": titles})
