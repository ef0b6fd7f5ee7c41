"""Save a model by the schema, and load one of any format version."""

from pmfkit.data import Ratings
from pmfkit.inference.posterior import Census, Parts, Training
from pmfkit.io.files import AnyPath
from pmfkit.persistence import consistency, container, records, schema
from pmfkit.persistence.migrations import FORMER_PER_RATING, migrated


def save(path: AnyPath, model: schema.ModelFile) -> None:
    container.write(path, schema.KIND, schema.VERSION, records.to_tree(model))


def load(path: AnyPath, on_disk: bool = False) -> tuple[Ratings, Parts, Training, Census | None, str]:
    """Return what was saved, and the file's checksum.

    With `on_disk` the ratings stay in files, and may be larger than memory.
    """
    mapped = schema.PER_RATING + FORMER_PER_RATING if on_disk else []
    tree, version, checksum = container.read(path, schema.KIND, schema.VERSION, mapped)
    try:
        model, sizes = records.from_tree(migrated(tree, version), schema.ModelFileRecord)
        consistency.check(model, sizes)
        return model.ratings.unpacked(), model.parts, model.training, model.census, checksum
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise container.damaged(path, error) from None
