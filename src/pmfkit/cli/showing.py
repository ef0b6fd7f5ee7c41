"""Commands that put a model in a browser."""

from typing import Annotated

import typer

from pmfkit.cli.options import ModelPath, Quiet, RatingsOptions, TitlesPath, grouped
from pmfkit.cli.output import note

PORT = 8000
Port = Annotated[int, typer.Option(help="The port to listen on. 0 takes a free one.")]


@grouped
def report(
    model: ModelPath,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="Where to write the page.")],
    reading: RatingsOptions,
    test: Annotated[str | None, typer.Option(metavar="FILE", help="Held-out ratings, to measure accuracy.")] = None,
    titles: TitlesPath = None,
    quiet: Quiet = False,
) -> None:
    """Write one HTML page on the data, the fit and its accuracy."""
    import pmfkit
    import pmfkit.report
    from pmfkit.data import check_output

    check_output(output, [model, test, titles])
    pmfkit.report.report(pmfkit.load(model), None if test is None else reading.read(test, quiet), titles).save(output)
    if not quiet:
        note(f"Saved {output}")


def serve(
    model: ModelPath,
    titles: TitlesPath = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Port = PORT,
    token: Annotated[
        str | None,
        typer.Option(
            envvar="PMFKIT_TOKEN", help="What requests must bear. The variable keeps it out of process lists."
        ),
    ] = None,
) -> None:
    """Serve a model over HTTP, with a page to try it on."""
    from pmfkit import server

    server.serve(model, titles, host=host, port=port, token=token, notify=note)
