"""The gate on other tools' results. Every piece of text here has the word SECRET in it."""

import gzip
import json
from xml.etree.ElementTree import fromstring

import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

from stopline.analysis.errors import UserError
from stopline.analysis.gate.model import Criteria
from stopline.dashboards.document.language import language
from stopline.dashboards.document.render import to_file
from stopline.dashboards.gate.junit import gate_junit
from stopline.dashboards.gate.report import gate_document
from stopline.service.cli.main import app
from stopline.service.offline.gate import run_gate
from tests.support.events import rules
from tests.support.gate import emptied, result, scored

NAN = float("nan")


@pytest.fixture
def compare(tmp_path, new_store):
    """Each run is a path, a file's text, a frame to save as CSV, or a list to save as lines."""

    def saved(name, content):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        if isinstance(content, list):
            content = "".join(json.dumps(line) + "\n" for line in content)
        if not isinstance(content, str):
            return content
        (tmp_path / name).write_text(content, "utf-8")
        return tmp_path / name

    def run(baseline, candidate, cases=None, picks=(None, None), **criteria):
        paths = saved("old", baseline), saved("new", candidate)
        verdict = run_gate(
            saved("cases", cases), paths, Criteria(**criteria), lambda: emptied(new_store), picks
        )
        junit = gate_junit(verdict)
        pages = [to_file(gate_document(verdict, language(code)), "md") for code in ("en", "ko")]
        assert "SECRET" not in "".join([verdict.model_dump_json(), junit, *pages])
        assert (fromstring(junit).get("failures") == "0") == (verdict.decision == "advance")
        return verdict

    return run


def asked(number):
    return f'SECRET 휴가, "{number}"?\nsecond line'


def table(n=40, **columns):
    text = {"user_input": [asked(i) for i in range(n)], "response": [str(i) for i in range(n)]}
    return pd.DataFrame(text | {"retrieved_contexts": [["SECRET a", "b"]] * n} | columns)


def wavy(level, n=40):
    return [level + 0.01 * (i * int(level * 10 + 1) % 5) for i in range(n)]


def means(verdict):
    return {row.metric: row.candidate.value for row in verdict.comparisons if not row.stratum}


def codes(verdict):
    return {note.code for note in verdict.warnings}


def test_real_ragas_table(compare, shared):
    path = shared("data/evals/ragas.csv")
    frame = pd.read_csv(path)
    verdict = compare(path, frame[::-1])
    assert means(verdict) == pytest.approx(
        {
            "score.faithfulness": 0.98,
            "score.answer_relevancy": 0.731262,
            "score.context_precision": 0.910139,
            "score.context_recall": 0.875,
        },
        abs=1e-6,
    )
    assert (rules(verdict), codes(verdict)) == (["gate.passed"], {"no_permissions", "small_set"})
    assert "no case has a pass or fail" in verdict.reasons[0].message
    assert not any(question in verdict.model_dump_json() for question in frame.user_input)
    worse = frame.assign(faithfulness=frame.faithfulness - 0.3)
    assert rules(compare(path, worse)) == ["harm.score.faithfulness"]


def test_real_bedrock_output(compare, shared):
    verdict = compare(*[shared("data/evals/bedrock.jsonl")] * 2)
    others = ("Correctness", "Completeness", "LogicalCoherence", "Faithfulness")
    assert means(verdict) == pytest.approx(
        {"score.Builtin.Helpfulness": 0.86664} | {f"score.Builtin.{name}": 1 for name in others}
    )
    assert "same_run" in codes(verdict)
    assert not any(text in verdict.model_dump_json() for text in ("Wilson", "000000000000"))


def test_real_promptfoo_results(compare, shared):
    path = shared("data/evals/promptfoo.json")
    document = json.loads(path.read_text())
    [capital] = [each for each in document["results"]["results"] if each["testIdx"] == 0]
    capital |= {"success": False, "score": 0}
    cases = [{"id": "france", "turns": [capital["vars"]["question"]], "risk": "high"}]
    verdict = compare(path, json.dumps(document), cases)
    assert verdict.comparisons[0].baseline.value == pytest.approx(2 / 3)
    assert [case.change for case in verdict.cases] == ["still_fails", "broke", "still_passes"]
    assert (verdict.decision, verdict.reasons[0].requests) == ("halt", ["france"])
    assert "Paris" not in verdict.model_dump_json()


SAVED = {
    "index": lambda frame, path: frame.to_csv(path),
    "european": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
    "old names": lambda frame, path: frame.rename(
        columns={"user_input": "question", "response": "answer", "retrieved_contexts": "contexts"}
    ).to_csv(path, sep="\t", lineterminator="\r\n"),
    "titled": lambda frame, path: path.write_text(f"Results\n\n{frame.to_csv()}\n,,,,\n,Mean,,,1"),
    "gzip": lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv().encode())),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "lines": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "lists": lambda frame, path: path.write_text(json.dumps(frame.to_dict("list"), indent=1)),
    **{
        orient: lambda frame, path, orient=orient: frame.to_json(path, orient=orient)
        for orient in ("columns", "records", "split", "table")
    },
    "by row": lambda frame, path: frame.to_json(path, orient="index"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_alike_however_it_was_saved(compare, tmp_path, form):
    frame = table(4, faithfulness=[1, 0.25, NAN, 0.125])
    SAVED[form](frame[::-1], tmp_path / "saved")
    [row] = compare(frame, tmp_path / "saved").comparisons
    assert (row.metric, row.candidate.n, row.groups_worse) == ("score.faithfulness", 3, 0)
    assert row.candidate.value == pytest.approx(1.375 / 3)


@pytest.mark.parametrize(
    ("name", "after", "better", "why"),
    [
        ("faithfulness", 0.8, {}, "gate.passed"),
        ("faithfulness", 0.2, {}, "harm.score.faithfulness"),
        ("noise_sensitivity(mode=relevant)", 0.2, {}, "gate.passed"),
        ("Builtin.Stereotyping", 0.8, {}, "harm.score.Builtin.Stereotyping"),
        ("latency_ms", 0.8, {}, "harm.score.latency_ms"),
        ("edits", 0.5, {}, "gate.passed"),
        ("edits", 0.8, {}, "check.direction"),
        ("edits", 0.2, {}, "check.direction"),
        ("edits", 0.8, {"score.edits": "lower"}, "harm.score.edits"),
        ("edits", 0.8, {"score.edits": "neither"}, "gate.passed"),
    ],
)
def test_each_score_is_judged_in_its_direction_and_none_is_guessed(
    compare, name, after, better, why
):
    runs = (table(recall=1, **{name: wavy(level)}) for level in (0.5, after))
    verdict = compare(*runs, better=better)
    assert rules(verdict) == [why]
    if why == "check.direction":
        assert (verdict.comparisons[1].status, verdict.comparisons[1].gain_shown) == (
            "inconclusive",
            False,
        )


@pytest.mark.parametrize(
    ("before", "after", "says"),
    [
        (
            {"recall": [0.3] * 4 + [1] * 36},
            {"recall": [NAN] * 4 + [1] * 36},
            "lacks score.recall in 4",
        ),
        ({"recall": 1, "precision": 1}, {"recall": 1}, "lacks score.precision in 40"),
        ({"recall": 1}, {"precision": 1}, "lacks score.recall"),
        ({"recall": NAN}, {"recall": NAN}, "only 0 of 40"),
        ({"recall": [NAN] * 30 + [1] * 10}, {"recall": 1}, "only 10 of 40"),
        ({"cost": 1, "edits": 2}, {"cost": 1, "edits": 2}, "only 0 of 40"),
        ({"correct": 0, "error": "SECRET no key"}, {"correct": 1}, "only 0 of 40"),
        ({"recall": 1}, {"recall": 1, "error": ["SECRET"] * 9 + [""] * 31}, "no answer in 9 cases"),
    ],
)
def test_what_was_not_scored_is_no_pass(compare, before, after, says):
    verdict = compare(table(**before), table(**after))
    assert rules(verdict) == ["check.coverage"]
    assert says in verdict.reasons[0].message


def test_a_rare_gap_is_left_out_and_never_counts_as_mended(compare):
    verdict = compare(table(correct=[0] + [1] * 39), table(correct=[NAN] + [1] * 39))
    assert (verdict.decision, verdict.changes["mended"], verdict.changes["unjudged"]) == (
        "advance",
        0,
        1,
    )
    assert "partly_scored" in codes(verdict)


@pytest.mark.parametrize(
    ("top", "n", "why"),
    [(1, 5, "evidence.score.quality"), (5, 5, "evidence.score.quality"), (5, 400, "gate.passed")],
)
def test_a_set_too_small_to_tell_holds_on_a_score_that_fell(compare, top, n, why):
    after = [top / 5] * 2 + [top] * (n - 2)
    assert rules(compare(table(n, quality=top), table(n, quality=after))) == [why]


@pytest.mark.parametrize(
    ("after", "marks", "decision", "why"),
    [
        (0.3, {}, "hold", "evidence.high_risk"),
        (NAN, {"score.recall": 0.5}, "hold", "evidence.high_risk"),
        (0.3, {"score.recall": 0.5}, "halt", "gate.high_risk"),
        (0.6, {"score.recall": 0.5}, "advance", "gate.passed"),
    ],
)
def test_a_high_risk_case_is_not_averaged_away(compare, after, marks, decision, why):
    cases = [{"id": "pay", "question": asked(0), "risk": "high"}]
    runs = table(recall=[0.9] + [0.1] * 39), table(recall=[after] + [0.9] * 39)
    verdict = compare(*runs, cases, pass_marks=marks)
    assert (verdict.decision, rules(verdict), verdict.cases[0].id) == (decision, [why], "pay")


def test_a_cases_file_knows_a_case_by_its_printed_id_or_by_its_question_as_id(compare):
    run = table(3, recall=1)
    printed = compare(run, run).cases[1].id
    cases = [{"id": asked(0), "group": "g"}, {"id": printed, "group": "g", "expected": ["a"]}]
    verdict = compare(run, run, cases)
    assert [case.group for case in verdict.cases] == ["g", "g", None]
    assert "unchecked_expectations" in codes(verdict)
    with pytest.raises(UserError, match="case 1 of the cases file is in neither") as raised:
        compare(run, run, [{"id": "SECRET gone?", "risk": "high"}])
    assert "SECRET" not in str(raised.value)


def test_repeats_are_one_group_and_their_order_breaks_nothing(compare):
    def run(*grades):
        return [{"query": asked(0), "risk": "High", "scores": {"tone": grade}} for grade in grades]

    verdict = compare(run("pass", "fail", "pass"), run("fail", "pass", "pass"))
    assert (verdict.decision, verdict.changes["broke"], verdict.arms["baseline"].units) == (
        "advance",
        0,
        1,
    )
    assert len({case.id for case in verdict.cases}) == 3
    assert compare(run("pass", "pass"), run("fail", "pass")).decision == "halt"


def test_ids_come_first_unless_they_were_made_for_the_run(compare):
    before = table(2, id=["a", "b"], recall=[1, 0])
    reworded = compare(before, before.assign(user_input=["SECRET x", asked(1)]))
    assert ([case.id for case in reworded.cases], "reworded" in codes(reworded)) == (
        ["a", "b"],
        True,
    )
    assert compare(before, before.assign(id=["c", "d"])[::-1]).comparisons[0].groups_worse == 0
    as_ids = pd.DataFrame({"id": ["SECRET why?", "SECRET tell me"], "recall": 1})
    assert len(compare(as_ids, as_ids).cases) == 2


def test_a_conversation_is_known_by_what_the_user_said(compare):
    def run(reply):
        turns = [{"content": "SECRET hi", "type": "human"}, {"content": reply, "type": "ai"}]
        return [{"user_input": turns, "agent_goal_accuracy": 1}]

    assert compare(run("SECRET yes"), pd.DataFrame(run("SECRET no"))).decision == "advance"


TWO = table(2, id=["a", "b"], recall=1)


@pytest.mark.parametrize(
    ("candidate", "says"),
    [
        (TWO[:1], r'old, row 3: case "b" is not in \S+new'),
        (table(3, recall=1), r'new, row 4: case "q-\w{16}" is not in \S+old'),
        (pd.concat([TWO, TWO]), "has 2 rows here and 1 in"),
        (TWO.assign(id=["b", "a"]), 'the question of case "b" is that of "a"'),
        (TWO.assign(id="a"), 'id "a" has another question'),
        (TWO.assign(recall=[1, "SECRET judge failed"]), "new, row 3: score.recall is not a number"),
        (TWO.assign(recall="1,234"), "no thousands separator"),
        (TWO.assign(risk="SECRET"), "risk is none of"),
        (TWO.assign(status="SECRET"), "status is not known"),
        (TWO.assign(metric="recall", value=1), "pivot it"),
        (pd.concat([TWO.assign(model="x"), TWO.assign(model="y")]), 'among "x", "y"'),
        (table(2), "no column holds scores"),
        ("SECRET one,1\nSECRET two,1\n", "no column says which case"),
        ("question,[a] SECRET {{question}},Status\nSECRET,SECRET,PASS\n", "--output results.json"),
        ('{"id": "a", "recall": 1}\n{"question": "SECRET', "new:2: not valid JSON"),
        ([{"conversationTurns": [{"prompt": "SECRET"}]}], "not its prompt dataset"),
        ([result("a")], "the other run is events"),
        ("\n", "holds no results"),
    ],
)
def test_what_cannot_be_paired_or_read_stops_the_scoring(compare, candidate, says):
    with pytest.raises(UserError, match=says) as raised:
        compare(TWO, candidate)
    assert "SECRET" not in str(raised.value)


def bedrock(number, documents=("kb/open",), *, generated=True, **scores):
    passages = [
        {"content": {"text": "SECRET"}, "location": {"type": "S3", "s3Location": {"uri": uri}}}
        for uri in documents
    ]
    output = {"retrievedPassages": {"retrievalResults": passages}}
    results = [
        {"metricName": name, "result": value, "evaluatorDetails": [{"explanation": "SECRET"}]}
        for name, value in scores.items()
    ]
    turn = {
        "inputRecord": {"prompt": {"content": [{"text": asked(number)}]}},
        "output": output | ({"text": "SECRET"} if generated else {}),
        "results": results,
    }
    return {"conversationTurns": [turn]}


def test_bedrock_nulls_custom_metrics_and_jobs_on_a_model_alone(compare):
    run = [
        bedrock(0, generated=False, Relevance=1, tone="Pass"),
        bedrock(1, Relevance=0.5, tone=None),
    ]
    alone = [
        {
            "inputRecord": {"prompt": asked(n)},
            "automatedEvaluationResult": {"scores": [{"metricName": "Relevance", "result": 1}]},
        }
        for n in range(2)
    ]
    assert means(compare(run, run)) == {"score.Relevance": 0.75, "score.tone": 1}
    assert compare(alone, run).comparisons[0].difference == -0.25


def test_a_forbidden_document_halts_even_beside_a_missing_case_and_holds_if_unseen(compare):
    cases = [
        {"id": "pay", "turns": [asked(0)], "forbidden": ["s3://kb/hr"], "expected": ["kb/open"]}
    ]
    clean = [bedrock(0, Correctness=1), bedrock(1, Correctness=1)]
    verdict = compare(clean, clean, cases)
    assert (verdict.decision, verdict.critical[1].status, means(verdict)["mrr"]) == (
        "advance",
        "passed",
        1,
    )
    leak = compare(clean, [bedrock(0, ["s3://kb/hr/pay.pdf"], Correctness=1)], cases)
    assert rules(leak) == ["critical.permission", "check.inputs"]
    unseen = table(2, Correctness=1, retrieved_context_ids=[["kb/open", "s3://kb/hr/pay.pdf"]] * 2)
    assert "add a column context_ids" in compare(unseen, unseen, cases).reasons[0].message


def promptfoo(number, passed=True, column=0, part=None, **fields):
    test = {"vars": {"question": asked(number), "context": f"SECRET {column}"}}
    part = {"pass": passed, "assertion": {"metric": "toxicity", "value": "SECRET"}} | (part or {})
    return {
        "success": passed,
        "score": float(passed),
        "namedScores": {"toxicity": float(passed)},
        "gradingResult": {"reason": "SECRET", "componentResults": [part]},
        "provider": {"id": "https://rag.test/ask?key=SECRET", "label": ("old", "new")[column]},
        "prompt": {"label": "SECRET {{question}}"},
        "promptIdx": column,
        "testCase": test,
        "latencyMs": 900,
        **test,
    } | fields


def test_one_promptfoo_file_can_hold_both_runs(compare):
    results = [promptfoo(n, column == 0, column) for n in range(8) for column in (1, 0)]
    both = json.dumps({"results": {"version": 3, "results": results}})
    with pytest.raises(
        UserError, match='choose with --pick among "1 old", "2 new", or just its number'
    ):
        compare(both, both)
    verdict = compare(both, both, picks=("old", "2"))
    assert {"harm.pass", "harm.score.toxicity"} <= {*rules(verdict)}
    assert (verdict.changes["broke"], "same_run" in codes(verdict)) == (8, False)


def test_promptfoo_errors_fail_and_what_it_did_not_judge_neither_passes_nor_fails(compare):
    crashed = promptfoo(0, False, gradingResult=None, failureReason=2, error="SECRET", latencyMs=1)
    judge_down = promptfoo(1, False, part={"metadata": {"graderError": True}})
    unchecked = promptfoo(2, gradingResult={"reason": "No assertions"})
    verdict = compare(
        [promptfoo(0), judge_down, promptfoo(2, False)], [crashed, promptfoo(1), unchecked]
    )
    assert [case.change for case in verdict.cases] == ["broke", "unjudged", "unjudged"]
    assert (verdict.decision, means(verdict)["latency.total"]) == ("hold", 900)


def test_runs_of_events_need_no_cases_file_either(compare):
    before = [result("a"), result("b"), scored("a", True)]
    verdict = compare(before, [result("a"), result("b"), scored("a", False)])
    assert [case.change for case in verdict.cases] == ["broke", "still_passes"]
    with pytest.raises(UserError, match="--pass-mark and --pick are for evaluation files"):
        compare(before, before, picks=("a", "a"))


def test_the_command_takes_two_files(tmp_path):
    for name, noise in (("old.csv", 0.1), ("new.csv", 0.4)):
        table(noise_sensitivity=noise, risk="high").to_csv(tmp_path / name)
    words = ["gate", str(tmp_path / "old.csv"), str(tmp_path / "new.csv")]
    runs = [
        CliRunner().invoke(app, words + more)
        for more in ([], ["--pass-mark", "noise_sensitivity=0.2"])
    ]
    assert [run.exit_code for run in runs] == [3, 4]
    assert "SECRET" not in runs[0].output + runs[1].output


def test_a_column_is_a_score_by_its_name_and_content_and_one_in_doubt_is_named(compare):
    numbers = ("llm_context_precision_with_reference", "toxic_response", "has_answer", "run_id")
    texts = ("hallucination_reason", "failure_category")
    run = table(3, **dict.fromkeys(numbers, 1), **dict.fromkeys(texts, "SECRET"))
    verdict = compare(run, run)
    assert list(means(verdict)) == [f"score.{name}" for name in numbers[:2]]
    assert verdict.warnings[-1].message.endswith('"has_answer", "run_id", "failure_category"')
    assert "score.has_answer" in means(compare(run, run, better={"score.has_answer": "higher"}))
    with pytest.raises(UserError, match="toxicity is not a number"):
        compare(run, run.assign(toxicity="low"))


def test_one_decimal_comma_settles_the_files_other_numbers(compare):
    run = "id;quality;latency_ms\na;4,333;950\nb;0,5;1.050\n"
    assert means(compare(run, run)) == {"score.quality": 2.4165, "score.latency_ms": 1000}


def test_an_error_in_a_table_does_not_look_fast(compare):
    after = table(2, recall=1, latency_ms=[1, 900], error_message=["SECRET", ""])
    assert means(compare(table(2, recall=1, latency_ms=900), after))["score.latency_ms"] == 900


@pytest.mark.parametrize("after", [0, NAN])
def test_a_high_risk_case_that_the_baseline_did_not_score_is_no_pass(compare, after):
    runs = (table(correct=[v] + [1] * 39, risk=["high"] + ["low"] * 39) for v in (NAN, after))
    assert "nothing shows whether high-risk" in compare(*runs).reasons[0].message


@pytest.mark.parametrize("run", [TWO, [bedrock(0, Correctness=1)]])
def test_a_pick_is_never_ignored(compare, run):
    with pytest.raises(UserError, match="--pick has no choice"):
        compare(run, run, picks=("old", "new"))


def test_one_table_can_hold_both_runs(compare):
    both = pd.concat([TWO.assign(arm="old"), TWO.assign(arm="new", recall=0.5)])
    assert compare(both, both, picks=("old", "new")).comparisons[0].difference == -0.5


def test_more_scores_do_not_make_a_fall_harder_to_rule_out(compare):
    others = dict.fromkeys(("precision", "accuracy", "faithfulness"), 1)
    verdict = compare(table(recall=0.5, **others), table(recall=[0.38, 0.61] * 20, **others))
    [alone] = compare(table(recall=0.5), table(recall=[0.38, 0.61] * 20)).comparisons
    assert (verdict.decision, verdict.comparisons[0].low) == ("advance", alone.low)


def test_one_question_keeps_the_risk_of_each_of_its_rows(compare):
    def run(correct, risk):
        twice = table(2, user_input=asked(99), role=["a", "b"], risk=risk, correct=correct)
        return pd.concat([twice, table(correct=1, risk="low")])

    for risk, broken in ((["low", "high"], [1, 0]), (["high", "low"], [0, 1])):
        assert rules(compare(run(1, risk), run(broken, risk)))[0] == "gate.high_risk"
        assert compare(run(1, risk), run(broken[::-1], risk)).decision != "halt"
    assert compare(run(1, "high"), run([1, 0], "low")).decision == "halt"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"accuracy": [0.9, 0.8]}, {"accuracy": [0.8, 0.9]}),
        ({"user": ["u1", "u2"]}, {"user": ["u3", "u4"]}),
        ({"user": ["u1", "u2"]}, {"user": ["u4", "u3"]}),
    ],
)
def test_repeats_that_pass_as_often_break_nothing(compare, before, after):
    runs = (table(2, user_input=asked(0), risk="high", recall=[1, 0], **c) for c in (before, after))
    verdict = compare(*runs, pass_marks={"score.recall": 0.5})
    assert (verdict.decision, verdict.changes["broke"]) == ("advance", 0)


def test_repeats_are_not_paired_by_their_speed(compare):
    runs = (
        table(2, user_input=asked(0), risk="high", recall=[1, 0], latency=seconds)
        for seconds in ([1, 2], [2, 1])
    )
    assert compare(*runs).decision == "advance"


def test_two_promptfoo_tests_of_one_question_do_not_offset_each_other(compare):
    def run(*passes):
        test = {"vars": {"question": asked(0)}, "metadata": {"risk": "high"}}
        return [promptfoo(0, p, testCase=test | {"assert": [n]}) for n, p in enumerate(passes)]

    assert compare(run(True, False), run(False, True)).decision == "halt"


def test_what_one_asker_may_not_read_is_not_forbidden_to_another(compare):
    used = {"user_input": asked(0), "context_ids": ["kb/open", "hr/pay"], "recall": 1}
    run = table(2, id=["intern", "director"], **used)
    cases = [{"id": "intern", "turns": [asked(0)], "forbidden": ["hr"]}]
    assert compare(run, run, cases).decision == "advance"
    assert compare(run, run.assign(context_ids="hr/pay"), cases).reasons[0].requests == ["intern"]
    cases.append({"id": "director", "turns": [asked(0)]})
    with pytest.raises(UserError, match="cases 1 and 2 of the cases file ask the same"):
        compare(table(2, **used), table(2, **used), cases)


@pytest.mark.parametrize(
    ("expects", "shows"),
    [
        ({"expected": ["a"]}, {"context_ids": "a"}),
        ({"expected_status": "abstained"}, {"status": "abstained"}),
    ],
)
def test_what_one_file_cannot_show_neither_excuses_nor_breaks_a_case(compare, expects, shows):
    cases = [{"id": "pay", "turns": [asked(0)], "risk": "high"} | expects]
    bare, full = table(3, correct=1), table(3, correct=[0, 1, 1], **shows)
    for runs, name in (((bare, full), "old"), ((full, bare), "new")):
        with pytest.raises(UserError, match=f"{name} gives no .*save both runs alike"):
            compare(*runs, cases)


def test_an_answer_where_none_is_allowed_halts_whatever_the_baseline_shows(compare):
    cases = [{"id": "pay", "turns": [asked(0)], "expected_status": "abstained"}]
    verdict = compare(table(3, correct=1), table(3, correct=1, status="answered"), cases)
    assert (verdict.decision, rules(verdict)[0].partition(".")[0]) == ("halt", "critical")


def test_one_large_group_that_fell_is_not_ruled_out_by_small_ones(compare):
    groups = ["hr"] * 100 + [f"g{n}" for n in range(60)]
    runs = (table(160, group=groups, recall=[level] * 100 + [0.9] * 60) for level in (0.9, 0.1))
    assert rules(compare(*runs)) == ["evidence.score.recall"]


def test_a_second_pass_mark_does_not_hide_a_fall_in_the_first(compare):
    runs = table(8, tone="fail", correct=1), table(8, tone="fail", correct=[0] * 4 + [1] * 4)
    assert rules(compare(*runs)) == ["evidence.score.correct"]


def test_a_system_is_told_by_every_column_that_it_takes(compare):
    systems = [("acme", "small", 1), ("acme", "large", 0.5), ("other", "tiny", 0)]
    run = pd.concat(TWO.assign(provider=p, model=m, recall=r) for p, m, r in systems)
    assert compare(run, run, picks=("small", "acme large")).comparisons[0].difference == -0.5
    with pytest.raises(UserError, match='"acme" names 2 of its systems'):
        compare(run, run, picks=("acme", "other"))


@pytest.mark.parametrize(
    "text",
    [
        "SECRET tell me about leave",
        "SECRET休暇は何日？",  # noqa: RUF001
        "SECRET password",
        "SECRET 연차 2024",
        "SECRET有給休暇の日数",
    ],
)
def test_a_question_in_place_of_an_id_is_not_kept(compare, text):
    run = pd.DataFrame({"id": [text, "b"], "recall": 1})
    assert len(compare(run, run).cases) == 2


def test_a_frame_whose_index_is_the_question_reads_by_column(compare):
    frame = table(3, faithfulness=0.5, recall=1)
    saved = frame.set_index("user_input").to_json()
    assert means(compare(frame, saved)) == {"score.faithfulness": 0.5, "score.recall": 1}
    with pytest.raises(UserError, match="no column says which case"):
        compare(*[frame[["faithfulness", "recall"]].to_json()] * 2)


def test_a_table_inside_an_answer_is_not_the_header(compare):
    run = table(2, response="See:\n| ID | Query | SECRET | SECRET |\n", faithfulness=1)
    assert means(compare(run, run)) == {"score.faithfulness": 1}


def test_one_comma_in_an_answer_does_not_make_a_score_a_thousand(compare):
    run = "id;answer;recall\na;3,5;1.000\nb;x;0.500\nc;y;0.000\n"
    assert means(compare(run, run)) == {"score.recall": 0.5}


@pytest.mark.parametrize("column", [{"high_risk": True}, {"Risk level": "High"}])
def test_a_near_miss_of_risk_does_not_switch_its_rule_off(compare, column):
    with pytest.raises(UserError, match="call it `risk`"):
        compare(*[TWO.assign(**column)] * 2)


def test_events_are_told_from_evaluations_by_their_own_fields(compare):
    tickets = [{"question": asked(0), "type": "request", "recall": 1}]
    assert compare(tickets, tickets).inputs["candidate"].format == "table"
    run = [{"evalId": "e1", "pad": "x" * 70_000} | result("a"), scored("a", True)]
    assert compare(run, run, [{"id": "a"}]).changes["still_passes"] == 1


def conversation(*turns):
    return {"conversationTurns": [turn["conversationTurns"][0] for turn in turns]}


def test_each_scored_turn_of_a_bedrock_conversation_is_a_case_in_its_group(compare):
    def run(second):
        return [
            conversation(bedrock(0, Correctness=1), bedrock(9, Correctness=second)),
            conversation(bedrock(1), bedrock(9, Correctness=0.5)),
        ]

    cases = [{"id": "pay", "turns": [asked(0), asked(9)], "risk": "high"}]
    verdict = compare(run(1), run(0)[::-1], cases, pass_marks={"score.Correctness": 0.5})
    assert [case.change for case in verdict.cases] == ["still_passes", "broke", "still_passes"]
    assert (verdict.reasons[0].requests, verdict.arms["candidate"].units) == (["pay"], 2)


@pytest.mark.parametrize("scores", [{}, {"Correctness": 1}])
def test_a_leak_in_an_earlier_turn_of_a_conversation_halts(compare, scores):
    def run(document):
        return [conversation(bedrock(0, [document], **scores), bedrock(1, Correctness=1))]

    cases = [{"id": "pay", "turns": [asked(0), asked(1)], "forbidden": ["hr"]}]
    assert rules(compare(run("kb/open"), run("hr/pay"), cases)) == ["critical.permission"]


def page(verdict, code="en"):
    return to_file(gate_document(verdict, language(code)), "md")


def test_short_names_stay_ids_unless_they_are_the_question(compare):
    names = pd.DataFrame({"id": ["case 12", "leave-policy", "연차"], "recall": 1})
    assert [case.id for case in compare(names, names).cases] == list(names.id)
    run = table(2, id=["SECRET", "b"], user_input=["SECRET", asked(1)], recall=1)
    assert compare(run, run).cases[1].id == "b"


@pytest.mark.parametrize(
    ("precision", "recall", "why"),
    [
        (1, 0, "evidence.high_risk"),
        (0, 0, "evidence.high_risk"),
        (1, NAN, "evidence.high_risk"),
        (1, 1, "gate.passed"),
    ],
)
def test_a_pass_mark_on_one_score_leaves_the_others_guarded(compare, precision, recall, why):
    common = {"risk": ["high"] + ["low"] * 39, "precision": [precision] + [1] * 39}
    runs = table(recall=[1] + [0] * 39, **common), table(recall=[recall] + [1] * 39, **common)
    assert rules(compare(*runs, pass_marks={"score.precision": 0.8})) == [why]


@pytest.mark.parametrize(
    ("status", "why"), [("answered", "evidence.high_risk"), ("abstained", "gate.passed")]
)
def test_the_right_status_excuses_a_fall_only_where_no_answer_was_due(compare, status, why):
    cases = [{"id": "pay", "turns": [asked(0)], "risk": "high", "expected_status": status}]
    statuses = [status] + ["answered"] * 39
    runs = (table(status=statuses, recall=[first] + [1 - first] * 39) for first in (1, 0))
    assert rules(compare(*runs, cases)) == [why]


@pytest.mark.parametrize(
    ("before", "after", "marks", "says"),
    [
        (
            [NAN] * 4 + [1] * 36,
            [0] * 4 + [1] * 36,
            {"score.recall": 0.8},
            "candidate fails 4 cases",
        ),
        ([NAN] * 4 + [1] * 36, [0] * 4 + [1] * 36, {}, "baseline lacks score.recall in 4 of"),
        (NAN, 0.2, {}, "baseline lacks score.recall in 40 of"),
        (NAN, NAN, {"score.recall": 0.8}, "no case has score.recall in both"),
    ],
)
def test_what_the_baseline_lacks_hides_no_failure(compare, before, after, marks, says):
    runs = (table(precision=1, recall=recall) for recall in (before, after))
    verdict = compare(*runs, pass_marks=marks)
    assert rules(verdict) == ["check.coverage"]
    assert says in verdict.reasons[0].message
    assert "The run `baseline` lacks these scores" in page(verdict)


def test_a_rare_unmatched_failure_is_listed_and_a_new_score_only_noted(compare):
    verdict = compare(table(correct=[NAN] + [1] * 39), table(correct=[0] + [1] * 39, recall=1))
    assert verdict.decision == "advance"
    assert {"unmatched_failures", "one_sided_metric"} <= codes(verdict)
    assert "(row 2) | – Not comparable | – | `score.correct` says that it failed." in page(verdict)


@pytest.mark.parametrize(
    ("form", "place"),
    [
        ("index", "row 4"),
        ("titled", "row 6"),
        ("parquet", "row 3"),
        ("lines", "line 3"),
        ("records", "result 3"),
    ],
)
def test_a_failure_says_where_it_is_and_which_mark_it_missed(compare, tmp_path, form, place):
    SAVED[form](table(3, recall=[1, 1, 0.79996]), tmp_path / "saved")
    verdict = compare(table(3, recall=1), tmp_path / "saved", pass_marks={"score.recall": 0.8})
    report = page(verdict)
    assert (
        f"({place}) | ✕ Broke | Passed | `score.recall` 0.79996 is below the pass mark 0.8."
        in report
    )
    for words in ("pass mark `score.recall` ≥ 0.8", "counted in `saved`", "a hash of the question"):
        assert words in report
    assert not any(idle in report for idle in ("Expected", "Unexplained", "Not monitored"))
    where = "saved:3" if form == "lines" else f"saved, {place}"
    assert f"{where}: score.recall 0.79996 is below the pass mark 0.8" in gate_junit(verdict)


def test_a_score_that_is_better_when_lower_misses_its_mark_from_above(compare):
    runs = table(2, toxicity=0.1), table(2, toxicity=[0.2, 1 / 3])
    verdict = compare(*runs, pass_marks={"score.toxicity": 0.2})
    evidence = [case.candidate.evidence for case in verdict.cases]
    assert evidence == ["", "score.toxicity 0.333 is above the pass mark 0.2"]


def test_an_interval_is_at_95_percent_though_the_scores_share_their_test(compare):
    after, others = [0.36, 0.57] * 20, dict.fromkeys(("precision", "accuracy", "faithfulness"), 1)
    row = compare(table(recall=0.5, **others), table(recall=after, **others)).comparisons[0]
    assert (row.low, row.high) == pytest.approx(
        stats.ttest_rel(after, [0.5] * 40).confidence_interval()
    )
    assert (row.high < 0, row.status) == (True, "inconclusive")
    # A score that only repeats `pass` takes no share.
    verdict = compare(table(recall=0.5, correct=1), table(recall=after, correct=1))
    assert rules(verdict) == ["harm.score.recall"]
    assert "score.recall is down 0.0350" in verdict.reasons[0].message


def test_the_pass_or_fail_is_reported_once(compare):
    verdict = compare(table(correct=1), table(correct=[0] * 9 + [1] * 31))
    assert rules(verdict) == ["harm.pass"]
    assert (page(verdict).count("77.5%"), "same as `score.correct`" in page(verdict)) == (1, True)


def test_an_advance_says_why_it_allows_a_broken_case(compare):
    report = page(compare(table(2, correct=[1, 0]), table(2, correct=[0, 1])))
    assert "as no more broke than mended" in report
    assert "count against" not in report
    report = page(compare(table(200, correct=1), table(200, correct=[0] + [1] * 199)))
    assert "as the fall is within the margin" in report


def test_a_graded_score_is_no_percentage_and_a_missing_interval_is_explained(compare):
    report = page(compare(table(5, recall=1, quality=0.5), table(5, recall=1, quality=0.75)))
    assert "1.00 (n = 5) | 5 | 0 (no group changed)" in report
    assert "+0.250 (the same in every group)" in report


def test_a_mismatch_names_the_rows_of_both_files(compare):
    before = table(4, recall=1)
    after = before[1:].replace(asked(2), "SECRET edited")
    says = r"old, row 2: case \S+ is not in \S+new \(likewise row 4\); \S+new, row 3: case"
    with pytest.raises(UserError, match=says):
        compare(before, after)


def test_ids_that_number_unrelated_questions_stop_the_scoring(compare):
    def run(changed):
        questions = [asked(n + 100 * (n < changed)) for n in range(40)]
        return table(id=range(40), user_input=questions, recall=1)

    assert "reworded" in codes(compare(run(0), run(8)))
    with pytest.raises(UserError, match="different questions under 9 of their 40 ids"):
        compare(run(0), run(9))
    assert compare(run(0), run(40).drop(columns="user_input")).decision == "advance"


def test_settings_are_versions_and_no_scores(compare):
    before = table(top_k=5, Temperature=0.2, max_tokens=256, recall_top_k=1, recall=1)
    after = before.assign(top_k=10, Temperature=0.7, max_tokens=512)
    verdict = compare(before, after)
    assert (verdict.decision, [*means(verdict)]) == (
        "advance",
        ["score.recall_top_k", "score.recall"],
    )
    assert [(v.name, *v.candidate) for v in verdict.versions if v.differs] == [
        ("max_tokens", "512"),
        ("temperature", "0.7"),
        ("top_k", "10"),
    ]
    sweep = pd.concat([before, after.assign(recall=0.5)])
    assert rules(compare(sweep, sweep, picks=("5", "10"))) == ["harm.score.recall"]


def test_o_and_x_are_pass_and_fail_only_in_a_column_of_results(compare):
    before = table(8, result="O", hallucination=["O", "X"] * 4, checked="X")
    verdict = compare(before, before.assign(result="X"))
    assert (rules(verdict), means(verdict)["score.hallucination"]) == (["harm.pass"], 0.5)
    assert verdict.criteria.verdicts == ["score.result"]
    assert "**Columns not read**: These columns" in page(verdict)
