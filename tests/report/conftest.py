import pytest

from pmfkit.report import plots


@pytest.fixture
def undrawn_charts(monkeypatch):
    """For a test of the page's words. Its charts are built but not drawn, which is most of a report's time."""
    monkeypatch.setattr(plots, "_svg", lambda axes, tooltips=(): "")
