import json
import re
from importlib.resources import files
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stopline.analysis.errors import UserError
from stopline.service.cli.size import app
from tests.support.looks import DAY

STARTER = str(files("stopline.service") / "starter.toml")


def size(options):
    return CliRunner().invoke(app, [STARTER, *options.split()], catch_exceptions=False).stdout


def test_the_starter_plan_suits_a_few_thousand_users():
    found = json.loads(size("--daily-requests 2000 --base-rate 0.75 --population 3000 --json"))
    assert 3 * DAY < found["seconds"] < found["most_seconds"] < 21 * DAY
    assert [goal["stratum"] for goal in found["goals"]] == [None, "hard", None, None]


def test_the_manuals_example_is_what_the_command_prints():
    manual = (Path(__file__).parents[3] / "docs/rollout.md").read_text()
    options, shown = re.search(r"\$ stopline size plan.toml (.*?)\n(.*?)```", manual, re.S).groups()
    assert " ".join(size(options).replace("─", "").split()).startswith(" ".join(shown.split()))


def test_too_few_users_name_the_step_that_never_fills():
    assert "step 1 never gets its units" in size("--daily-requests 100 --population 300")


@pytest.mark.parametrize("traffic", ["1e-12", "1e12"])
@pytest.mark.parametrize("rate", [0, 1])
def test_the_ends_of_each_range_give_an_answer(traffic, rate):
    assert json.loads(size(f"--daily-requests {traffic} --base-rate {rate} --json"))["steps"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--base-rate 75", "--base-rate is 75.0; use a fraction"),
        ("--base-rate nan", "--base-rate is NaN"),
        ("--population 0", "use a positive number"),
        ("--rate 0.5", "write it as NAME=NUMBER"),
        ("--stratum-share hard=some", '--stratum-share is "hard=some"'),
    ],
)
def test_a_bad_figure_is_refused_with_its_remedy(options, message):
    with pytest.raises(UserError, match=message):
        size(f"--daily-requests 2000 {options}")
