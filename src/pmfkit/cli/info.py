"""`pmfkit info`"""

import dataclasses
from typing import Annotated

import typer

import pmfkit
from pmfkit import checks
from pmfkit.cli.shared.groups import grouped
from pmfkit.cli.shared.options import ModelPath
from pmfkit.cli.shared.output import Output

_TABLES = "history", "outliers", "user_factors", "item_factors", "user_vectors", "item_vectors"


@grouped
def info(
    model: ModelPath,
    output: Output,
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"Show one of {', '.join(_TABLES)} instead.")
    ] = None,
) -> None:
    """Show what a model learned: noise, priors, lambda and effective rank."""
    checks.choice("--table", table, (None, *_TABLES))
    output.check(model)
    fitted = pmfkit.load(model)
    if table is not None:
        output.table([getattr(fitted, table)])
        return
    summary = fitted.summary()
    figures = dataclasses.asdict(summary)
    figures["has_recency"] = summary.has_recency
    figures["scale_low"], figures["scale_high"] = figures.pop("scale")
    del figures["usual_range"], figures["strengths"], figures["factor_shares"]
    figures |= {f"earned_by_{term}": nats for term, nats in summary.terms.items()}
    figures |= {f"std_of_{term}".replace(" ", "_"): std for term, std in figures.pop("time_terms").items()}
    certificate, notes = figures.pop("certificate"), figures.pop("notes")
    output.record({**figures, **(certificate or {}), "options": repr(fitted.method), "notes": list(notes)})
