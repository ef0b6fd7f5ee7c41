"""The snippets of docs/guides/cluster.md, pointed at the tests' cluster."""

import re
import shutil
from pathlib import Path

import polars as pl
import pytest

import pmfkit
from pmfkit import cli

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "cluster.md"


@pytest.mark.filterwarnings("ignore:not converged")
def test_the_guide(nodes, folder, tmp_path, monkeypatch, capsys):
    shutil.copytree(folder, tmp_path / "ratings")
    monkeypatch.chdir(tmp_path)
    text = GUIDE.read_text(encoding="utf-8").replace("head:6379", nodes.address)
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if language == "python":
            exec(code, {})
        else:
            assert [cli.run(line.split()[1:]) for line in code.splitlines()] == [0, 0]
            assert pl.read_parquet("lists").equals(pmfkit.load("model.pmf").recommend())
    assert "Read 7,000 ratings by 300 users" in capsys.readouterr().err
    assert pmfkit.load("model.pmf").method == pmfkit.ALS(rank=16)
    assert pl.read_parquet("best")["position"].max() == 5
    assert not Path("fit.ckpt").exists()
