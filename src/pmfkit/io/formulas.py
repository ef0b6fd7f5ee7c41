"""Keep spreadsheets from running text as a formula, in a way that can be undone.

Such text is written after an apostrophe. So is text that already looks that way, to keep the two apart.
"""

import polars as pl

_START = r"[=+\-@\t\r]"


def escaped(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before text that a spreadsheet would run as a formula. A negative number needs none."""
    is_number = text.str.contains(r"^-[0-9]+(\.[0-9]+)?$")
    return pl.when(is_number).then(text).otherwise(text.str.replace(rf"^('*{_START})", "'${1}"))


def escaped_in_workbook(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before only the text that `unescaped` would change, since a workbook marks text as text."""
    return text.str.replace(rf"^('+{_START})", "'${1}")


def unescaped(text: pl.Expr) -> pl.Expr:
    """Remove the apostrophe that `escaped` or `escaped_in_workbook` added."""
    return text.str.replace(rf"^'('*{_START})", "${1}")
