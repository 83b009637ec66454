from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stopline.analysis.plan.parse import MAX_PLAN_BYTES, PlanError, decode_plan, parse_plan
from tests.support.events import TASK_SUCCESS, plan, plan_text

STARTER = files("stopline.service").joinpath("starter.toml").read_text()


def refusal(text, **options):
    with pytest.raises(PlanError) as caught:
        parse_plan(text, "plan.toml", **options)
    return str(caught.value)


def line_with(text, words):
    return next(number for number, line in enumerate(text.split("\n"), 1) if words in line)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (
            'name = "task_success"',
            'name = "task_sucess"',
            'name is "task_sucess"; there is no such metric; did you mean "task_success"?',
        ),
        ("window =", "windw =", 'windw is "30m"; there is no such key; did you mean "window"?'),
        ('stratum = "hard"', 'stratum = "hrad"', 'there is no such stratum; did you mean "hard"?'),
        ('baseline = "control"', 'baseline = "Control"', 'an arm; did you mean "control"?'),
        ('unit = "user"', 'unit = "users"', 'unit is "users"; did you mean "user"?'),
        ("margin = 0.05", "margin = 5", "use a fraction such as 0.05 for 5 points"),
        ("margin = 0.05", 'margin = "5%"', 'metric[0].margin is "5%"; it must be a valid number'),
        ("margin = 0.05", "margin = nan", "metric[0].margin is NaN"),
        ("margin = 0.20", "margin = 200", "use 0.20 for 20% slower"),
        ("quantile = 0.95", "quantile = 95", "is 95; use a fraction such as 0.95"),
        ("step_units = 100", "alpha = 5", "alpha is 5; use a fraction such as 0.05"),
        ('window = "30m"', "window = 30", 'window is 30; use a duration in quotes, such as "45s"'),
        ('window = "30m"', 'window = "999999999d"', 'use at most "3650d"'),
        ("[10, 25, 50]", "[10, 50, 100]", "ramp[2] is 100; with 2 arms a step is at most 50"),
        ("[10, 25, 50]", "[25, 10]", "ramp[1] is 10; each step must be larger"),
        ("[10, 25, 50]", "[0.001]", "a bucket is 0.01 percent"),
        ('id = "my-canary"', 'id = "my/canary"', 'id is "my/canary"; use up to 100 letters'),
        ('id = "my-canary"', "id = “my-canary”", 'with text in straight "quotes"'),
        ('none = ["reask"]', 'none = ["re-ask"]', 'did you mean "reask"?'),
        ("quantile = 0.95", "alpha = 0.01", "that key belongs at the top of the plan"),
        ("step_units = 100", 'timezone = "KST"', 'use an IANA name such as "UTC"'),
        ("step_units = 100", 'trace_url = "javascript:{trace_id}"', "an http or https address"),
        ('{ reranker = "none" }', "{ since = 2026-01-01 }", "use text, finite numbers"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_remedy(right, wrong, message):
    text = STARTER.replace(right, wrong, 1)
    found = refusal(text)
    assert found.startswith(f"plan.toml:{line_with(text, wrong)}: ")
    assert message in found


def test_a_missing_key_is_reported_at_its_table():
    text = plan_text('[[metric]]\nname = "reask"\n')
    where = f"plan.toml:{line_with(text, '[[metric]]')}: "
    assert refusal(text).startswith(where + "metric[0].margin is missing; give the harm")


def test_a_plan_needs_a_deciding_metric():
    assert "one deciding metric" in refusal(plan_text('[[metric]]\nname = "reask"\ngoal = "watch"'))


def test_a_step_that_can_never_fill_is_refused_only_at_the_start():
    text = plan_text(unit="org", population=30, ramp=[5, 50])
    assert "about 2 of 30 orgs and needs 10" in refusal(text, to_start=True)
    assert parse_plan(text).population == 30


def test_the_starter_guards_hard_questions():
    assert any(rule.stratum == "hard" and rule.decides for rule in parse_plan(STARTER).rules)


def test_the_hash_covers_what_a_plan_says_and_not_how():
    same = [
        "# a comment\n" + plan_text(),
        plan_text(arms=("candidate", "control")),
        plan_text(window="1800s", alpha=0.05, salt="exp", step_units=100),
        plan_text(ramp=[50.0]).replace("\n", "\r\n"),
    ]
    other = [plan_text(alpha=0.01), plan_text(salt="s"), plan_text(TASK_SUCCESS.replace("5", "6"))]
    assert {parse_plan(text).sha256 for text in same} == {plan().sha256}
    assert len({plan().sha256, *(parse_plan(text).sha256 for text in other)}) == 4


@pytest.mark.parametrize(
    ("tables", "added"),
    [
        ('[[metric]]\nname = "reask"\nmargin = 0.05', 0.02),
        ('[[metric]]\nname = "failure"\nmargin = 0.05', None),
        (TASK_SUCCESS, 0.05),
        (TASK_SUCCESS + 'stratum = "hard"', 0.02),
    ],
)
def test_a_broken_candidate_cannot_win_on_silence(tables, added):
    parsed = plan(tables, strata=["hard"])
    implied = [(rule.name, rule.margin) for rule in parsed.rules[len(parsed.metric) :]]
    assert implied == ([("failure", added)] if added else [])


def test_a_plan_saved_by_notepad_is_read_or_explained():
    assert decode_plan(STARTER.encode("utf-8-sig"), "p") == STARTER
    with pytest.raises(PlanError, match="save the plan as UTF-8"):
        decode_plan(STARTER.encode("utf-16"), "p")
    with pytest.raises(PlanError, match="at most 65,536 bytes"):
        decode_plan(b"#" * (MAX_PLAN_BYTES + 1), "p")
    with pytest.raises(PlanError, match="over 67,108,864 bytes"):
        decode_plan(b"\n[recorded]\n" + b"#" * 2**26, "p")


@given(
    st.integers(0, len(STARTER)), st.integers(0, 30), st.text('[]{}="\n#.,-0e5 a\x1b', max_size=6)
)
def test_any_slip_of_the_keyboard_gives_a_plan_or_one_line(at, cut, typed):
    try:
        outcome = parse_plan(STARTER[:at] + typed + STARTER[at + cut :], "plan.toml").sha256
    except PlanError as error:
        outcome = str(error)
    assert outcome.isprintable()


@pytest.mark.parametrize(
    "score", ["hallucination", "isToxic", "PII leak", "error_rate", "thumbs-down", "un_faithful"]
)
def test_a_new_plan_says_which_way_a_score_that_is_named_for_a_harm_is_better(score):
    text = plan_text(f'[[metric]]\nname = "score.{score}"\nmargin = 0.02\n')
    assert "metric[0].better is missing; its name suggests a harm" in refusal(text)
    assert parse_plan(text, frozen=True).north_star.better is None
    assert parse_plan(text + 'better = "lower"').north_star.better == "lower"


@pytest.mark.parametrize(
    "score",
    ["faithful", "harmless", "unbiased", "no_hallucination", "nontoxic", "pharmacy", "brisk"],
)
def test_other_scores_need_no_direction(score):
    found = plan(f'[[metric]]\nname = "score.{score}"\nmargin = 0.02\n')
    assert found.direction(found.north_star) == "higher"
