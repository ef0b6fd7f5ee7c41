"""Save a model by the schema, and load one of any format version."""

import typing

from pmfkit.data import Ratings
from pmfkit.inference.posterior import Census, Parts, Training
from pmfkit.io.files import AnyPath
from pmfkit.persistence import container, schema
from pmfkit.persistence.fields import Sizes
from pmfkit.persistence.migrations import migrated


def save(path: AnyPath, model: schema.ModelFile) -> None:
    container.write(path, schema.KIND, schema.VERSION, schema.MODEL.write(model))


def load(path: AnyPath, on_disk: bool = False) -> tuple[Ratings, Parts, Training, Census | None, str]:
    """What was saved, and its checksum. With `on_disk` the ratings stay in files, and may be larger than memory."""
    tree, version, checksum = container.read(path, schema.KIND, schema.VERSION, schema.PER_RATING if on_disk else ())
    sizes: Sizes = {}
    try:
        model = typing.cast(schema.ModelFile, schema.MODEL.read(migrated(tree, version), "", sizes))
        schema.check(model, sizes)
        return model.ratings.unpacked(), model.parts, model.training, model.census, checksum
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise container.damaged(path, error) from None
