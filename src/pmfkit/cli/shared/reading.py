"""Flags for reading each kind of file. They are needed only where an error or a warning names one."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import pmfkit
from pmfkit.cli.shared.groups import given, option
from pmfkit.cli.shared.output import note
from pmfkit.errors import PmfkitError

if TYPE_CHECKING:
    import polars as pl

    from pmfkit.cluster import Cluster


COLUMN = "NAME|N"


@dataclass(frozen=True)
class FileOptions:
    separator: Annotated[str | None, option("What stands between columns.")] = None
    header: Annotated[bool | None, option("Whether the first row names the columns.")] = None
    skip_rows: Annotated[int | None, option("Lines to pass over first.")] = None
    decimal: Annotated[str | None, option("The decimal mark.", ".|,")] = None
    encoding: Annotated[str | None, option("The text encoding.")] = None
    member: Annotated[str | None, option("Which file of a zip, or table of a database.")] = None
    sheet: Annotated[str | None, option("Which sheet of a workbook.")] = None


@dataclass(frozen=True)
class PairsOptions(FileOptions):
    user_column: Annotated[str | None, option("Which column holds the users.", COLUMN)] = None
    item_column: Annotated[str | None, option("Which column holds the items.", COLUMN)] = None
    layout: Annotated[str | None, option("long, wide, matrix or lists.")] = None


@dataclass(frozen=True)
class EventsOptions(FileOptions):
    user_column: Annotated[str | None, option("Which column holds the users.", COLUMN)] = None
    item_column: Annotated[str | None, option("Which column holds the items.", COLUMN)] = None
    event: Annotated[str | None, option("Which column holds the kinds of event.", COLUMN)] = None
    time_column: Annotated[str | None, option("Which column holds the times, or none.", COLUMN)] = None
    day_first: Annotated[bool | None, option("Whether 01/02/2024 is in February.")] = None


@dataclass(frozen=True)
class RatingsOptions(PairsOptions):
    rating_column: Annotated[str | None, option("Which column holds the ratings, or none.", COLUMN)] = None
    time_column: Annotated[str | None, option("Which column holds the times, or none.", COLUMN)] = None
    weight_column: Annotated[str | None, option("Which column holds the ratings' weights, or none.", COLUMN)] = None
    bound_column: Annotated[str | None, option("Which column marks limits with -1 or 1, or none.", COLUMN)] = None
    replicates_column: Annotated[str | None, option("Which column counts measurements, or none.", COLUMN)] = None
    spread_column: Annotated[str | None, option("Which holds their standard deviation, or none.", COLUMN)] = None
    duplicates: Annotated[str | None, option("For a repeated pair: last (the default), mean or error.")] = None
    missing: Annotated[list[str] | None, option("A value that stands for no rating.", "VALUE")] = None
    implicit: Annotated[bool | None, option("Whether rows are clicks or counts, not ratings.")] = None
    day_first: Annotated[bool | None, option("Whether 01/02/2024 is in February.")] = None

    def like(self, model: pmfkit.Model) -> RatingsOptions:
        """Return these options, set to read ratings of the model's kind (implicit or not) unless a flag says which."""
        if self.implicit is None and (model.has_ratings or model.ratings.implicit):
            return replace(self, implicit=not model.has_ratings)
        return self

    def read(self, path: str, quiet: bool = False, cluster: Cluster | None = None) -> pmfkit.Ratings:
        """Read a ratings file, on the cluster's workers if there is one. Unless `quiet`, say how it was read."""
        read_ratings = cluster.read_ratings if cluster else pmfkit.read_ratings
        ratings = read_ratings(path, **given(self))
        if not quiet:
            for line in ratings.source.lines():
                note(line)
        return ratings


@dataclass(frozen=True)
class TitleFileOptions(FileOptions):
    item_column: Annotated[str | None, option("Which column holds the ids.", COLUMN)] = None


@dataclass(frozen=True, kw_only=True)
class TitleOptions:
    titles_path: Annotated[
        str | None, option("Item ids and titles, to show beside the ids. The next flags read it.", "FILE", "--items")
    ] = None
    title_column: Annotated[str | None, option("Which column holds the titles.", COLUMN)] = None
    items: TitleFileOptions

    @property
    def keywords(self) -> dict[str, Any]:
        """The flags, as keywords for `read_titles`."""
        return given(self.items) | ({} if self.title_column is None else {"title": self.title_column})

    def __post_init__(self) -> None:
        if self.titles_path is None and self.keywords:
            raise PmfkitError("--title-column and the flags like it describe a titles file: name one with --items")

    def read(self) -> pl.DataFrame | None:
        if self.titles_path is None:
            return None
        return pmfkit.read_titles(self.titles_path, **self.keywords)

    def read_for(self, model: pmfkit.Model) -> pl.DataFrame | None:
        """Read the titles, and warn if none of them belongs to an item of the model."""
        from pmfkit.data import Titles

        if self.titles_path is None:
            return None
        titles = Titles(self.titles_path, **self.keywords)
        titles.labels(model.items["item"])
        return titles.table


@dataclass(frozen=True)
class FeatureFileOptions(FileOptions):
    missing: Annotated[list[str] | None, option("A value that stands for a blank.", "VALUE")] = None
    id_column: Annotated[str | None, option("Which column holds the ids.", COLUMN)] = None
    categories: Annotated[list[str] | None, option("A column whose numbers are only codes.", COLUMN)] = None


@dataclass(frozen=True, kw_only=True)
class FeatureOptions:
    id_column: Annotated[str | None, option("Which column holds the ids, in each features table.", COLUMN)] = None
    categories: Annotated[list[str] | None, option("A column of codes, in each features table.", COLUMN)] = None
    user_features_path: Annotated[
        str | None, option("Side information, by user id. The next flags read it.", "FILE", "--user-features")
    ] = None
    user_features: FeatureFileOptions
    item_features_path: Annotated[
        str | None, option("Side information, by item id. The next flags read it.", "FILE", "--item-features")
    ] = None
    item_features: FeatureFileOptions

    @property
    def paths(self) -> list[str | None]:
        return [self.user_features_path, self.item_features_path]

    def read(self) -> dict[str, Any]:
        """Read the features files that were named, and return them as keywords for `fit` or `update`."""
        both: dict[str, Any] = {"id": self.id_column, "categories": self.categories or ()}
        tables = {}
        for side, path, file in [
            ("user", self.user_features_path, self.user_features),
            ("item", self.item_features_path, self.item_features),
        ]:
            if path is not None:
                tables[f"{side}_features"] = pmfkit.read_features(path, side=side, **both | given(file))
        return tables
