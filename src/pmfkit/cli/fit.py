"""`pmfkit fit`"""

import os
from typing import Annotated, Any

import typer

import pmfkit
from pmfkit.cli.shared.fitting import (
    ClusterOptions,
    FitOptions,
    Lists,
    NewModelPath,
    check_model_output,
    save_model,
)
from pmfkit.cli.shared.groups import grouped
from pmfkit.cli.shared.methods import MethodOptions
from pmfkit.cli.shared.options import RatingsPath
from pmfkit.cli.shared.output import check_different
from pmfkit.cli.shared.reading import FeatureOptions, RatingsOptions


@grouped
def fit(
    ratings: RatingsPath,
    output: NewModelPath,
    fitting: FitOptions,
    method: MethodOptions,
    reading: RatingsOptions,
    features: FeatureOptions,
    machines: ClusterOptions,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save progress here. Run the same command again to resume.")
    ] = None,
    lists: Lists = True,
) -> None:
    """Fit a model to a ratings file."""
    chosen = method.build()
    inputs = [ratings, *features.paths]
    check_model_output("--output", output, inputs)
    if checkpoint is not None:
        check_model_output("--checkpoint", checkpoint, inputs)
        check_different("--checkpoint and --output", checkpoint, output)
    with machines.connect(fitting.threads, chosen) as cluster:
        data = reading.read(ratings, fitting.quiet, cluster)
        keywords: dict[str, Any] = fitting.keywords | {"backend": cluster or machines.backend}
        if cluster:
            keywords["threads"] = None  # --threads has gone to the workers.
        model = pmfkit.fit(data, chosen, **features.read(), **keywords, checkpoint=checkpoint)
    save_model(model, output, fitting.quiet, lists)
    if checkpoint is not None and os.path.isfile(place := os.path.expanduser(checkpoint)):
        os.remove(place)
