"""`pmfkit serve`"""

from typing import Annotated

import typer

from pmfkit.cli.shared.groups import given, grouped
from pmfkit.cli.shared.options import ModelPath, ServerOptions
from pmfkit.cli.shared.output import note
from pmfkit.cli.shared.reading import TitleOptions


@grouped
def serve(
    model: ModelPath,
    listening: ServerOptions,
    titles: TitleOptions,
    workers: Annotated[int, typer.Option(help="How many processes answer. Each holds a copy of the model.")] = 1,
) -> None:
    """Serve a model over HTTP, with a page to try it on."""
    from pmfkit import server

    server.serve(
        model, titles.titles_path, title_options=titles.keywords, **given(listening), workers=workers, notify=note
    )
