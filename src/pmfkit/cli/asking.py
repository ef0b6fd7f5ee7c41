"""Commands that ask a model something."""

from typing import Annotated, Any

import typer

from pmfkit.cli.options import ClusterOptions, Count, FileOptions, Level, ModelPath, Order, TitlesPath, grouped, numbers
from pmfkit.cli.output import Output
from pmfkit.errors import PmfkitError

Users = Annotated[list[str] | None, typer.Option("--user", metavar="ID", help="A user. Repeat it for more.")]
Items = Annotated[list[str] | None, typer.Option("--item", metavar="ID", help="An item. Repeat it for more.")]
Rates = Annotated[
    list[str] | None,
    typer.Option("--rate", metavar="ITEM=RATING", help="Ask for a visitor who gave this rating. Repeat it for more."),
]


def _model(path: str) -> Any:
    import pmfkit

    return pmfkit.load(path)


def _visitor(model: Any, rates: list[str], users: object) -> dict[str, Any]:
    """A model with no ratings takes bare items."""
    if users:
        raise PmfkitError("--rate describes a visitor, so it cannot go with a user")
    if not model.fitted.has_ratings:
        return dict.fromkeys(rates, 1)
    for rate in rates:
        if "=" not in rate:
            raise PmfkitError(f"--rate takes ITEM=RATING, not '{rate}'")
    return {item: numbers(rating) for item, _, rating in (rate.rpartition("=") for rate in rates)}


@grouped
def predict(
    model: ModelPath,
    output: Output,
    reading: FileOptions,
    pairs: Annotated[str | None, typer.Argument(metavar="[PAIRS]", help="A file of users and items, or -.")] = None,
    users: Users = None,
    items: Items = None,
    rates: Rates = None,
    level: Level = 0.9,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add each rating value's chance.")] = False,
    at_least: Annotated[float | None, typer.Option(metavar="RATING", help="Add the chance of at least this.")] = None,
    titles: TitlesPath = None,
) -> None:
    """Predict ratings, with intervals."""
    from pmfkit.data import read_pairs

    output.check(model, pairs, titles)
    if (users or items or rates) if pairs else not (items and (users or rates)):
        raise PmfkitError("give a file of pairs, or --item with --user or --rate")
    fitted = _model(model)
    if rates:
        if probabilities or at_least is not None:
            raise PmfkitError("--probabilities and --at-least are not supported with --rate")
        table = fitted.predict_for(_visitor(fitted, rates, users), items, level)
    else:
        asked = (users, items) if pairs is None else tuple(read_pairs(pairs, **reading.keywords))
        table = fitted.predict(*asked, level)
        for threshold in [None] * probabilities + [at_least] * (at_least is not None):
            table = table.hstack(fitted.probabilities(*asked, threshold).drop("user", "item"))
    output.table([table], titles)


@grouped
def recommend(
    model: ModelPath,
    output: Output,
    machines: ClusterOptions,
    users: Users = None,
    rates: Rates = None,
    n: Count = 10,
    by: Order = "relevance",
    candidates: Annotated[
        list[str] | None, typer.Option("--candidate", metavar="ID", help="Choose only among items named so.")
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="ID", help="Never list this item.")] = None,
    explore: Annotated[bool, typer.Option("--explore", help="Rank by a draw from the posterior.")] = False,
    seed: Annotated[int | None, typer.Option(help="Makes --explore repeatable.")] = None,
    titles: TitlesPath = None,
) -> None:
    """List the best unrated items: for some users, for a visitor, or by default for every user.

    With --backend ray, the workers write every user's list to the folder of Parquet files that -o names.
    """
    draw = seed if explore and seed is not None else explore
    options: dict[str, Any] = {"by": by, "candidates": candidates, "exclude": exclude, "explore": draw}
    if machines.backend == "ray":
        if output.path is None or output.as_json or users or rates or titles:
            raise PmfkitError(
                "--backend ray lists every user: give -o FOLDER, and no --user, --rate, --items or --json"
            )
        with machines.connect() as cluster:
            assert cluster is not None
            cluster.recommend(model, output.path, n, **options)
        return
    output.check(model, titles)
    fitted = _model(model)
    if rates:
        output.table([fitted.recommend_for(_visitor(fitted, rates, users), n, **options)], titles)
    else:
        output.table(fitted.recommend_batches(users, n, **options), titles)


@grouped
def similar(
    model: ModelPath,
    output: Output,
    named: Annotated[list[str] | None, typer.Argument(metavar="[ITEM]...", help="By default, every item.")] = None,
    items: Items = None,
    n: Count = 10,
    titles: TitlesPath = None,
) -> None:
    """List the items that the same people like and dislike."""
    output.check(model, titles)
    output.table([_model(model).similar_items([*(named or ()), *(items or ())] or None, n)], titles)


@grouped
def explain(
    model: ModelPath,
    output: Output,
    users: Users = None,
    items: Items = None,
    rates: Rates = None,
    n: Count = 10,
    titles: TitlesPath = None,
) -> None:
    """Show which of a user's ratings moved a prediction, and by how much."""
    output.check(model, titles)
    if not (items and (users or rates)):
        raise PmfkitError("give --item with --user or --rate")
    fitted = _model(model)
    table = fitted.explain_for(_visitor(fitted, rates, users), items, n) if rates else fitted.explain(users, items, n)
    output.table([table], titles)
