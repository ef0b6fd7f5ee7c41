"""`pmfkit report`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from pmfkit.cli.shared.groups import grouped, option
from pmfkit.cli.shared.options import ModelPath, Quiet, Repeats
from pmfkit.cli.shared.output import note
from pmfkit.cli.shared.reading import RatingsOptions, TitleOptions
from pmfkit.errors import PmfkitError
from pmfkit.io.files import check_output
from pmfkit.io.terminal import quoted


@grouped
def report(
    model: ModelPath,
    output: Annotated[str, option("An .html file, or - for standard output.", "FILE", "--output", "-o")],
    titles: TitleOptions,
    reading: RatingsOptions,
    test: Annotated[str | None, typer.Option(metavar="FILE", help="Held-out ratings, to measure accuracy.")] = None,
    repeats: Repeats = False,
    quiet: Quiet = False,
) -> None:
    """Write one HTML page on the data, the fit and its accuracy."""
    import pmfkit.report

    if output != "-":
        check_output(output, [model, test, titles.titles_path])
    if Path(output).suffix.lower() not in (".html", ".htm", ""):  # No extension, as in /dev/stdout.
        raise PmfkitError(f"the report is a web page, not {quoted(output)}: name it .html, and print it for a PDF")
    fitted = pmfkit.load(model)
    held_out = None if test is None else reading.like(fitted).read(test, quiet)
    page = pmfkit.report.report(fitted, held_out, titles.read(), name=Path(model).name, repeats=repeats)
    if output == "-":
        sys.stdout.buffer.write(page.html.encode())
        return
    page.save(output)
    if not quiet:
        note(f"Saved {output}")
