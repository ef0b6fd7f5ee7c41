"""The summary, the warning, `pmfkit info` and the report give one account of convergence."""

import dataclasses
import html
import json
import warnings

import numpy as np
import pytest
from support import fitted, stars

import pmfkit
from pmfkit import ALS, Gibbs, Implicit
from pmfkit.cli import run
from pmfkit.report import report
from pmfkit.summary import warnings_of

pytestmark = pytest.mark.usefixtures("undrawn_charts")


def account(model, tmp_path, capsys):
    """The summary's, once the command and the page are seen to give the same."""
    summary = model.summary()
    model.save(tmp_path / "model.pmf")
    assert run(["info", str(tmp_path / "model.pmf"), "--json"]) == 0
    info = json.loads(capsys.readouterr().out)
    assert (info["converged"], info["convergence"]) == (summary.converged, summary.convergence)
    assert f"<p>{summary.convergence}.".lower() in html.unescape(report(model).html).lower()
    assert (summary.convergence in summary.notes) == (not summary.converged)
    return summary.convergence


@pytest.mark.parametrize(
    ("method", "beginning", "warns"),
    [
        (ALS(rank=5, sweeps=2), "not converged after 2 sweeps (and ", False),
        (ALS(rank=5, sweeps=2, regularization=1.0), "not converged after 2 sweeps, as far as is known: that is", False),
        (ALS(rank=5, sweeps=4, regularization=1.0), "not converged after 4 sweeps: the objective was still", False),
        (Gibbs(rank=5, sweeps=1), "not converged after 1 sweep", True),
        (Gibbs(rank=5, sweeps=60), "converged in 60 sweeps: a longer run", False),
        (ALS(rank=5, early_stopping=True), "not required", False),
        (Implicit(rank=4), "not checked: it ran 6 sweeps", False),
    ],
)
def test_every_place_gives_the_same_account(method, beginning, warns, tmp_path, capsys):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        model = pmfkit.fit(stars()[0], method)
    said = account(model, tmp_path, capsys)
    assert said.startswith(beginning)
    assert [str(warning.message) for warning in warned] == [said] * warns


def test_one_chain_with_a_high_r_hat_has_not_converged_and_gets_a_note_but_no_warning(tmp_path, capsys):
    settled = fitted("gibbs").fitted
    trace = settled.training.trace.copy()
    trace[0, :, 5] += np.linspace(0, 5 * trace[0, :, 5].std(), trace.shape[1])
    drifting = dataclasses.replace(settled, training=dataclasses.replace(settled.training, trace=trace))
    model = pmfkit.Model(drifting)
    assert model.summary().r_hat > 1.5
    assert not model.summary().converged
    assert f"with an R-hat of {model.summary().r_hat:.2f}" in account(model, tmp_path, capsys)
    assert warnings_of(drifting) == ()
