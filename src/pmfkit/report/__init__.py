"""One self-contained HTML page about a model. It needs the `report` extra."""

from pmfkit.errors import needs_extra

with needs_extra("report"):
    from pmfkit.report.page import Report, report

__all__ = ["Report", "report"]
