"""`pmfkit score`"""

import pmfkit
from pmfkit.cli.shared.groups import given, grouped
from pmfkit.cli.shared.options import Items, ModelPath, Novelty, Recency, Users
from pmfkit.cli.shared.output import Output
from pmfkit.cli.shared.pairs import Pairs, check_one_source
from pmfkit.cli.shared.reading import PairsOptions, TitleOptions


@grouped
def score(
    model: ModelPath,
    output: Output,
    titles: TitleOptions,
    reading: PairsOptions,
    pairs: Pairs = None,
    users: Users = None,
    items: Items = None,
    recency: Recency = True,
    novelty: Novelty = 0.0,
) -> None:
    """Give the relevance of any pairs, as recommend scores them."""
    output.check(model, pairs, titles.titles_path)
    check_one_source(pairs, users, items)
    fitted = pmfkit.load(model)
    who, what = (users, items) if pairs is None else pmfkit.read_pairs(pairs, **given(reading))
    output.table([fitted.score(who, what, recency=recency, novelty=novelty)], titles.read_for(fitted))
