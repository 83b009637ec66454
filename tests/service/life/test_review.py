"""A sample goes out as a sheet, and comes back as labels and scores."""

import csv
import io
import os
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stopline.analysis.errors import UserError
from stopline.analysis.verdict import Verdict
from stopline.service.cli.main import app
from stopline.service.offline import scratch
from tests.support.events import body, event, plan_text, request, row, rules
from tests.support.stores import discard

PLAN = plan_text(
    '[success]\nnone = []\n[[metric]]\nname = "right_document"\nmargin = 0.05\n'
    '[[metric]]\nname = "score.correct"\ngoal = "watch"\n',
    assignment="external",
    trace_url="https://traces.example.com/{trace_id}",
)
ARMS = ("control", "candidate")
THEN = time.time() - 7_200


def opened(number):
    """The right document is kb/1, which the candidate's users, the odd ones, find more often."""
    return "kb/1" if number // 2 % 4 < (1, 3)[number % 2] else "kb/2"


def traffic():
    for n in range(200):
        yield request(f"{n:06}", f"person-{n}", ARMS[n % 2], THEN + n, trace_id=f"t{n}")
        yield event("open", f"{n:06}", THEN + n, document=opened(n))


@pytest.fixture
def stopline(live, tmp_path, monkeypatch, new_store):
    """Runs a command against a canary, in an empty directory."""

    @contextmanager
    def scratch_store():  # a process can have only one directory open
        yield (store := new_store())
        discard(store)

    monkeypatch.setattr(scratch, "scratch_store", scratch_store)
    monkeypatch.chdir(tmp_path)
    live.http.post("/v1/experiments", content=PLAN).raise_for_status()
    live.http.post("/v1/events", content=body(traffic())).raise_for_status()
    variables = {"STOPLINE_URL": live.url, "STOPLINE_TOKEN": live.token}
    return lambda *words: CliRunner().invoke(app, words, env=variables, catch_exceptions=False)


def rows_of(done):
    return list(csv.DictReader(io.StringIO(done.stdout_bytes.decode("utf-8-sig"))))


def number_of(sheet_row):
    return int(sheet_row["request_id"].removeprefix("'"))


def save(name, rows, minutes_ago):
    with Path(name).open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, [*rows[0]], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    os.utime(name, (time.time() - 60 * minutes_ago,) * 2)


def figures(verdict, metric="right_document"):
    found = row(verdict, metric)
    return [(arm.n, round(arm.n * (arm.value or 0))) for arm in (found.baseline, found.candidate)]


def test_right_document_goes_from_nothing_to_the_right_value_in_both_arms(stopline, live, tmp_path):
    before = live.service.monitor.look("exp")
    assert (figures(before), before.checks["coverage"].missing) == ([(0, 0)] * 2, ["label"])

    done = stopline("review", "exp", "--size", "120")
    assert done.stdout_bytes == live.http.get("/v1/experiments/exp/review.csv?size=120").content
    assert not any(word in done.stdout for word in (*ARMS, "person"))
    assert "abstained on an answered request is a critical failure" in done.stderr
    rows = rows_of(done)
    assert rows[0]["trace"] == f"https://traces.example.com/t{number_of(rows[0])}"
    answers = {"expected": "kb/1", "score.correct": "yes", "notes": "asks about a salary"}
    filled = [each | answers for each in rows[:80]]
    save("sheet.csv", [*reversed(filled), *rows[80:100]], 10)
    sent = stopline("send", "sheet.csv")
    assert (sent.exit_code, sent.stdout) == (0, "sheet.csv: 160 events accepted\n")
    assert "80 rows filled in and 20 blank" in sent.stderr

    by_arm = [[n for n in map(number_of, filled) if n % 2 == arm] for arm in (0, 1)]
    right = [(len(its), sum(opened(n) == "kb/1" for n in its)) for its in by_arm]
    after = live.service.monitor.look("exp")
    assert (figures(after), after.checks["coverage"].missing) == (right, [])
    assert after.checks["coverage"].uneven == []
    assert figures(after, "score.correct") == [(len(its), len(its)) for its in by_arm]
    assert "salary" not in str(live.service.store.rows("SELECT * FROM events"))

    stopline("send", "sheet.csv")
    again = live.service.monitor.look("exp")
    assert (again.comparisons, again.checks["rejected"]) == (
        after.comparisons,
        after.checks["rejected"],
    )
    rest = stopline("review", "exp", "--size", "500")
    assert {*map(number_of, rows_of(rest))} == {*range(200)} - {*map(number_of, filled)}
    assert "only 120 finished requests" in rest.stderr


def test_a_slip_halts_and_its_correction_wins_whichever_is_sent_last(stopline, live):
    first = next(each for each in rows_of(stopline("review", "exp")) if number_of(each) % 8 == 1)
    slip = {"expected": "kb/2", "expected_status": "abstained", "score.correct": "no"}
    mended = {"expected": "kb/1", "expected_status": "answered", "score.correct": "yes"}
    save("slip.csv", [first | slip, first | {"request_id": "1", "expected": "kb/1"}], 10)
    save("mended.csv", [first | mended], 5)
    sent = stopline("send", "slip.csv")
    assert (sent.exit_code, sent.stderr[:29]) == (1, 'slip.csv:3: request_id is "1"')
    assert "that is a critical failure, which halts" in sent.stderr
    assert rules(live.service.monitor.look("exp")) == ["critical.should_have_abstained"]

    stopline("send", "mended.csv", "slip.csv")
    assert stopline("reopen", "exp", "--reason", "a slip").exit_code == 0
    verdict = live.service.monitor.look("exp")
    assert figures(verdict) == figures(verdict, "score.correct") == [(0, 0), (1, 1)]
    assert live.http.get("/v1/refused").json() == []


def test_analyze_reads_a_sheet_beside_events_and_keeps_their_time(stopline, tmp_path):
    rows = rows_of(stopline("review", "exp", "--size", "200"))
    save("sheet.csv", [each | {"expected": "kb/1"} for each in rows], 0)
    stopline("export", "exp", "--out", ".")
    done = stopline("analyze", "plan.toml", "events.jsonl.gz", "sheet.csv", "--json")
    assert figures(Verdict.model_validate_json(done.stdout)) == [(100, 25), (100, 75)]

    (tmp_path / "bare.toml").write_text(PLAN)
    done = stopline("analyze", "bare.toml", "sheet.csv", "events.jsonl.gz", "--json")
    verdict = Verdict.model_validate_json(done.stdout)
    assert verdict.as_of.timestamp() == pytest.approx(THEN + 199, abs=1e-3)
    assert figures(verdict) == [(0, 0)] * 2  # no window had passed by then


def test_mistakes_get_a_message_and_a_sheet_is_never_overwritten(stopline, live):
    assert "stopline send sheet.csv" in stopline("review", "exp", "--out", "sheet.csv").stderr
    live.http.post("/v1/experiments", content=plan_text(id="new")).raise_for_status()
    for words, message in [
        (["exp", "--out", "sheet.csv"], "may hold labels"),
        (["new"], "nothing to review"),
        (["nope"], "nope"),
    ]:
        with pytest.raises(UserError, match=message):
            stopline("review", *words)
    assert "10000" in stopline("review", "exp", "--size", "10001").stderr
    for route in ("review", "review.csv"):
        path = f"/v1/experiments/exp/{route}"
        assert live.http.get(f"{path}?size=10001").status_code == 422
        assert (
            live.http.get(path.replace("exp/", "x/"), headers={"Authorization": ""}).status_code
            == 401
        )
