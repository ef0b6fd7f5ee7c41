"""`pmfkit recommend`"""

from typing import Annotated, Any

import typer

import pmfkit
from pmfkit.cli.shared.fitting import ClusterOptions
from pmfkit.cli.shared.groups import given, grouped
from pmfkit.cli.shared.options import Count, ModelPath, Novelty, Order, Rates, Recency, Repeats, Users, visitor
from pmfkit.cli.shared.output import Output
from pmfkit.cli.shared.reading import PairsOptions, TitleOptions
from pmfkit.errors import PmfkitError


@grouped
def recommend(
    model: ModelPath,
    output: Output,
    titles: TitleOptions,
    machines: ClusterOptions,
    reading: PairsOptions,
    users: Users = None,
    rates: Rates = None,
    n: Count = 10,
    by: Order = "relevance",
    candidates: Annotated[
        list[str] | None, typer.Option("--candidate", metavar="ID", help="Choose only among items named so.")
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="ID", help="Never list this item.")] = None,
    candidate_pairs: Annotated[
        str | None, typer.Option(metavar="FILE", help="Each user's own candidates: a file of users and items.")
    ] = None,
    exclude_pairs: Annotated[str | None, typer.Option(metavar="FILE", help="Each user's own exclusions.")] = None,
    recency: Recency = True,
    novelty: Novelty = 0.0,
    repeats: Repeats = False,
    reasons: Annotated[int, typer.Option(help="Name this many of the user's own items for each entry.")] = 0,
    explore: Annotated[bool, typer.Option("--explore", help="Rank by a draw from the posterior.")] = False,
    seed: Annotated[int | None, typer.Option(help="Makes --explore repeatable.")] = None,
) -> None:
    """List the best unrated items: for some users, for a visitor, or by default for every user.

    With --backend ray, the workers write every user's list to the folder of Parquet files that -o names.
    """
    draw = seed if explore and seed is not None else explore
    options: dict[str, Any] = {"by": by, "explore": draw, "recency": recency, "novelty": novelty, "repeats": repeats}
    options |= {
        "reasons": reasons,
        "candidates": _items_or_pairs("--candidate", candidates, candidate_pairs, reading),
        "exclude": _items_or_pairs("--exclude", exclude, exclude_pairs, reading),
    }
    if machines.backend == "ray":
        if output.file is None or output.as_json or users or rates or titles.titles_path:
            raise PmfkitError(
                "--backend ray lists every user: give -o FOLDER, and no --user, --rate, --items or --json"
            )
        with machines.connect() as cluster:
            assert cluster is not None
            cluster.recommend(model, output.file, n, **options)
        return
    output.check(model, candidate_pairs, exclude_pairs, titles.titles_path)
    fitted = pmfkit.load(model)
    if rates:
        output.table([fitted.recommend_for(visitor(fitted, rates, users), n, **options)], titles.read_for(fitted))
    else:
        output.table(fitted.recommend_batches(users, n, **options), titles.read_for(fitted))


def _items_or_pairs(flag: str, items: list[str] | None, pairs: str | None, reading: PairsOptions) -> object:
    """Return the items that `flag` names for all users, or each user's own from the file that its -pairs twin names."""
    if items and pairs:
        raise PmfkitError(f"give {flag} or {flag}-pairs, not both")
    return items if pairs is None else pmfkit.read_pairs(pairs, **given(reading))
