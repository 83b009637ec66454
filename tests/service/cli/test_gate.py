import pytest
from typer.testing import CliRunner

from stopline.analysis.errors import UserError
from stopline.service.cli.main import app


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--junit", "candidate.jsonl"], "one of the gate's inputs"),
        (["--report", "out.pdf"], "give a name that ends in .html or .md"),
        (["--report", "nowhere/out.html"], "there is no directory nowhere"),
        (["--margin", "5"], "use a fraction"),
        (["--pass-mark", "faithfulness=high"], "name a score and a number"),
        (["fourth.jsonl"], "give BASELINE CANDIDATE, or CASES"),
        (["--pick", "1"] * 3, "once for both runs"),
        ([], "cases.jsonl: there is no such file"),
    ],
)
def test_mistakes_are_named_before_any_work(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    words = ["gate", "cases.jsonl", "baseline.jsonl", "candidate.jsonl", *options]
    with pytest.raises(UserError, match=message):
        CliRunner().invoke(app, words, catch_exceptions=False)
