"""`pmfkit events`"""

from typing import Annotated

import typer

import pmfkit
from pmfkit.cli.shared.groups import given, grouped
from pmfkit.cli.shared.options import numbers
from pmfkit.cli.shared.output import Output, note
from pmfkit.cli.shared.reading import EventsOptions
from pmfkit.errors import PmfkitError


@grouped
def events(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A file of users, items and kinds of event.")],
    output: Output,
    reading: EventsOptions,
    weights: Annotated[
        list[str] | None,
        typer.Option("--weight", metavar="KIND=WEIGHT", help="Repeat it for each kind. By default they are learned."),
    ] = None,
) -> None:
    """Turn a log of views, carts and purchases into counts, for fit or update."""
    output.check(log)
    options = given(reading)
    chosen = {}
    for weight in weights or ():
        kind, equals, number = weight.rpartition("=")
        if not equals:
            raise PmfkitError(f"--weight takes KIND=WEIGHT, not '{weight}'")
        chosen[kind] = numbers(number)
    if not chosen:
        if log == "-":
            raise PmfkitError("learning the weights reads the log twice: name a file, or give each --weight")
        chosen = {**pmfkit.event_weights(log, **options)}
        note("Learned " + " ".join(f"--weight {kind}={weight}" for kind, weight in chosen.items()))
    output.table([pmfkit.read_events(log, chosen, **options).to_frame()])  # type: ignore[arg-type]
