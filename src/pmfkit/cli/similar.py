"""`pmfkit similar`"""

from typing import Annotated

import typer

import pmfkit
from pmfkit.cli.shared.groups import grouped
from pmfkit.cli.shared.options import Count, Items, ModelPath
from pmfkit.cli.shared.output import Output
from pmfkit.cli.shared.reading import TitleOptions


@grouped
def similar(
    model: ModelPath,
    output: Output,
    titles: TitleOptions,
    named: Annotated[list[str] | None, typer.Argument(metavar="[ITEM]...", help="By default, every item.")] = None,
    items: Items = None,
    n: Count = 10,
) -> None:
    """List the items that the same people interact with and like."""
    output.check(model, titles.titles_path)
    fitted = pmfkit.load(model)
    asked = [*(named or ()), *(items or ())]
    output.table([fitted.similar_items(asked or None, n)], titles.read_for(fitted))
