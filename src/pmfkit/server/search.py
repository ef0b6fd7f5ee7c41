"""Find items by the words of their titles."""

import enum

import numpy as np
import polars as pl

from pmfkit.server.numerals import spellings

_YEAR = r"\(\d{4}\)\s*$"


class _Match(enum.IntEnum):
    """How well a title holds one word of a query, from worst to best."""

    ABSENT = 0
    INSIDE_A_WORD = 1
    START_OF_A_WORD = 2
    SAME_NUMBER = 3
    WHOLE_WORD = 4


class TitleSearch:
    """Finds labels by their words, in any order, whatever the case, accents, punctuation and spacing."""

    def __init__(self, labels: pl.Series, popularity: np.ndarray) -> None:
        """Index the labels, most popular first. Each has its `words`, and its `name`, which is those less its year."""
        order = np.argsort(-popularity.astype(np.int64), kind="stable")
        self._table = pl.DataFrame({"index": order, "label": labels.gather(order)}).with_columns(
            words=_words(pl.col("label")),
            name=_words(pl.col("label").str.replace(_YEAR, "")),
        )

    def find(self, query: str, n: int) -> np.ndarray:
        """Return the indexes of up to `n` labels that hold the words of `query`, best first. A blank matches all.

        Labels are ranked by how well they hold each word. Among equals, those with no other word come first, then
        those that open with the query, those that hold it as a phrase, and the more popular.
        """
        if not query.strip():
            return self._table["index"].head(n).to_numpy()
        words = pl.select(_words(pl.lit(query))).item().split()
        if not words:  # Some titles are all punctuation.
            has_text = pl.col("label").str.contains(query.strip(), literal=True)
            return self._table.filter(has_text)["index"][:n].to_numpy()

        # Many a sequel has no number in its title, so digits beside other words rank labels and rule none out.
        required = {word for word in words if not word.isdecimal()} or set(words)
        found = self._table.filter(
            pl.col("words").str.contains(f"{word}|{_spaced(word)}|{_respelled(word)}") for word in required
        )

        phrase = f"{_spaced(''.join(words))}( |$)"
        has_phrase = pl.col("words").str.contains(phrase)
        matches = (pl.when(has_phrase).then(_Match.WHOLE_WORD).otherwise(_match(word)) for word in set(words))
        any_word = "|".join(spelling for word in words for spelling in spellings(word))
        has_no_other_word = pl.col("name").str.contains(f"^( ({any_word}))+$")
        opens_with_phrase = pl.col("words").str.contains(f"^{phrase}")
        ranking = [pl.sum_horizontal(matches), has_no_other_word, opens_with_phrase, has_phrase]
        return found.sort(ranking, descending=True, maintain_order=True)["index"].head(n).to_numpy()


def _match(word: str) -> pl.Expr:
    """Give each label's best `_Match` for `word`. A year counts only whole, so its digits are no sequel's number."""
    with_year, without_year = pl.col("words").str.contains, pl.col("name").str.contains
    return (
        pl.when(with_year(f"{_spaced(word)}( |$)"))
        .then(_Match.WHOLE_WORD)
        .when(without_year(_respelled(word)))
        .then(_Match.SAME_NUMBER)
        .when(without_year(_spaced(word)))
        .then(_Match.START_OF_A_WORD)
        .when(without_year(word, literal=True))
        .then(_Match.INSIDE_A_WORD)
        .otherwise(_Match.ABSENT)
    )


def _words(text: pl.Expr) -> pl.Expr:
    """Normalise text to lowercase words with no accents or punctuation, each after one space."""
    plain = text.str.normalize("NFKD").str.to_lowercase().str.replace_all(r"[\u0300-\u036f'’]", "")
    return " " + plain.str.replace_all("&", " and ").str.replace_all(r"[^\p{L}\p{M}\p{N}]+", " ").str.strip_chars()


def _spaced(letters: str) -> str:
    """Make a pattern for `letters` from a word's start, however they are split: "spiderman" finds "spider man"."""
    return " " + " ?".join(letters)


def _respelled(word: str) -> str:
    """Make a pattern for any whole word that spells the same number as `word`: "2" finds "ii" and "two"."""
    return f" ({'|'.join(spellings(word))})( |$)"
