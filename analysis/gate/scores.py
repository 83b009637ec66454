"""The further rules for evaluation files, whose scores are often all the evidence there is."""

from collections.abc import Iterator, Mapping, Sequence

from statsmodels.stats.contingency_tables import mcnemar

from stopline.analysis.critical.attribution import NAMED_REQUESTS
from stopline.analysis.critical.failure import PERMISSION
from stopline.analysis.gate.cases import Case
from stopline.analysis.gate.directions import is_expense
from stopline.analysis.gate.evaluation import JUDGE
from stopline.analysis.gate.model import ARMS, CANDIDATE, CaseChange, Criteria, Fall, Paired, Run
from stopline.analysis.gate.paired import ALPHA
from stopline.analysis.text import change, count, printable
from stopline.analysis.verdict import Check, Note, Reason

_RULE_OF_THREE = 3
_ROUNDING_NOISE = 1e-9


class Scores:
    """The scores that say how good the answers are, and whose direction is known."""

    def __init__(self, baseline: Run, candidate: Run, criteria: Criteria) -> None:
        self._name = candidate.case_name
        self._baseline, self._candidate, self._criteria = baseline, candidate, criteria
        self._values = {
            name: (baseline.by_name(name), candidate.by_name(name))
            for name in criteria.better
            if criteria.holds_on(name) and not is_expense(name)
        }
        self.margins = {n: criteria.margin * _span(*both) for n, both in self._values.items()}
        """In each score's own units."""

    def falls(self, case: Case) -> list[Fall]:
        found = []
        for name, (before, after) in self._values.items():
            was, now = before.get(case.id), after.get(case.id)
            if was is not None and was != now:
                fall = None if now is None else -self._gain(name, now - was)
                if fall is None or fall > self.margins[name] + _ROUNDING_NOISE:
                    marked = name in self._criteria.pass_marks
                    found.append(
                        Fall(metric=name, baseline=was, candidate=now, has_pass_mark=marked)
                    )
        return found

    def gap(self, changes: Sequence[CaseChange]) -> str | None:
        """Why too little was scored."""
        return self._lost() or self._unjudged(changes) or self._unmatched(changes)

    def _lost(self) -> str | None:
        """A judge fails most on the worst answers, so a score that the candidate lacks cannot be
        taken as missing at random."""
        for name, (before, after) in self._values.items():
            lost, gained = [id_ for id_ in before if id_ not in after], after.keys() - before.keys()
            if self._too_many(len(lost), len(gained), len(before)):
                return (
                    f"the candidate lacks {printable(name)} in {len(lost):,} of the "
                    f"{count(len(before), 'case')} that have it in the baseline, such as "
                    f"{self._name(lost[0])}; {_score_again(name)}"
                )
        return None

    def _unjudged(self, changes: Sequence[CaseChange]) -> str | None:
        crashed = [c.id for c in changes if _only_candidate_failed(c)]
        if self._too_many(len(crashed), 0, len(changes)):
            return (
                f"the candidate gave no answer in {count(len(crashed), 'case')} that the baseline "
                f"answered, such as {self._name(crashed[0])}; mend them and run it again"
            )
        paired = {id_ for old, new in self._values.values() for id_ in old.keys() & new.keys()}
        risky = (case for case in changes if case.high_risk and case.change == "unjudged")
        if blind := [
            case.id
            for case in risky
            if not case.falls and (case.candidate.passed is False or case.id not in paired)
        ]:
            return (
                f"nothing shows whether high-risk case {self._name(blind[0])} got worse, since a "
                "run lacks its result; score it in both"
            )
        seen = sum(
            (case.id in paired or case.change != "unjudged")
            and "failed" not in case.baseline.symptoms
            for case in changes
        )
        if 2 * seen > len(changes):
            return None
        return (
            f"only {seen:,} of {count(len(changes), 'case')} can be compared, by a pass or fail or "
            "by a score of quality that both runs have; score both runs alike, and give each "
            "score's direction with --better"
        )

    def _unmatched(self, changes: Sequence[CaseChange]) -> str | None:
        """What the baseline lacks is left out of both sides, however badly the candidate did."""
        failing = [case.id for case in changes if case.fails_unmatched]
        if len(failing) > self._criteria.margin * len(changes):
            return (
                f"the candidate fails {count(len(failing), 'case')} in which the baseline has no "
                f"pass or fail, such as {self._name(failing[0])}; score the baseline again"
            )
        # A score that the baseline's file does not even name is a new one, and gets a note.
        named = {metric.name for metric in self._baseline.values}
        for name, (before, after) in self._values.items():
            if name in self._criteria.pass_marks and not before.keys() & after.keys():
                return f"no case has {printable(name)} in both runs to hold to its pass mark"
            alone = [id_ for id_ in after if id_ not in before]
            if name in named and len(alone) > self._criteria.margin * len(after):
                return (
                    f"the baseline lacks {printable(name)} in {len(alone):,} of the "
                    f"{count(len(after), 'case')} that have it in the candidate, such as "
                    f"{self._name(alone[0])}; {_score_again(name)}"
                )
        return None

    def direction(self, rows: Sequence[Paired]) -> Check:
        """Until a score moves, it does not matter which way is better."""
        moved = {row.metric for row in rows if row.groups_worse or row.groups_better}
        unknown = [n for n, way in self._criteria.better.items() if way == "unknown" and n in moved]
        unknown += (
            name
            for name, way in self._criteria.better.items()
            if way == "unknown" and name not in moved
            if self._baseline.by_name(name).keys() - self._candidate.by_name(name).keys()
        )
        if not unknown:
            return Check(ok=True, message="each score that changed has a known direction")
        message = (
            f"which way is better is not known for {printable(', '.join(unknown))}, and the runs "
            f"differ there; say so, as in --better {printable(unknown[0])}=higher, or lower, or "
            "neither"
        )
        return Check(ok=False, message=message)

    def holds(self, changes: Sequence[CaseChange], rows: Sequence[Paired]) -> Iterator[Reason]:
        if fell := [case for case in changes if case.risky_falls]:
            fall = fell[0].risky_falls[0]
            now = "no score" if fall.candidate is None else f"{fall.candidate:.3g}"
            more = f", and {count(len(fell) - 1, 'other')} got worse too" if len(fell) > 1 else ""
            yield Reason(
                rule="evidence.high_risk",
                arm=CANDIDATE,
                metric=fall.metric,
                message=(
                    f"in high-risk case {self._name(fell[0].id)}, {printable(fall.metric)} went "
                    f"from {fall.baseline:.3g} to {now}{more}. Nothing says that this is good "
                    "enough; mend it, or give the score a --pass-mark"
                ),
                requests=[case.id for case in fell[:NAMED_REQUESTS]],
                failures=len(fell),
            )
        for row in self._open(rows):
            if self._gain(row.metric, row.difference or 0) < 0 and not row.repeats_pass:
                fall_by, margin = (
                    change(abs(size), row.scale, signed=False)
                    for size in (row.difference or 0, self.margins[row.metric])
                )
                message = (
                    f"{printable(row.metric)} is worse by {fall_by}, and with "
                    f"{count(row.groups, 'group')} the set is too small to rule out {margin}. Mend "
                    "those cases, or add cases from other groups"
                )
                rule = f"evidence.{row.metric}"
                yield Reason(rule=rule, arm=CANDIDATE, metric=row.metric, message=message)

    def notes(self, changes: Sequence[CaseChange], rows: Sequence[Paired]) -> Iterator[Note]:
        if not self._candidate.checked.get(PERMISSION) and not self._candidate.failures:
            message = "these files do not show who may read what, so no permission was checked"
            yield Note(code="no_permissions", message=message)
        if names := [row.metric for row in self._open(rows)]:
            message = f"the set is too small to rule out a fall in {printable(', '.join(names))}"
            yield Note(code="small_set", message=message, figures={"metrics": names})
        for arm, run in zip(ARMS, (self._baseline, self._candidate), strict=True):
            scored = {m.name: len(of) for m, of in run.values.items() if m.name in self._values}
            if names := [name for name, cases in scored.items() if cases < len(run.results)]:
                message = (
                    f"the {arm} lacks these in some cases, which are left out of them: "
                    f"{printable(', '.join(names))}"
                )
                yield Note(
                    code="partly_scored", message=message, figures={"arm": arm, "metrics": names}
                )
        if failing := sum(case.fails_unmatched for case in changes):
            message = (
                f"the candidate fails {count(failing, 'case')} in which the baseline has no pass "
                "or fail, and `pass` leaves them out"
            )
            yield Note(code="unmatched_failures", message=message, figures={"n": failing})
        judges = [set(run.versions.get(JUDGE, ())) for run in (self._baseline, self._candidate)]
        if all(judges) and judges[0] != judges[1]:
            message = "the runs had different judges or assertions, so a change may be the judge's"
            yield Note(code="other_judge", message=message)

    def _open(self, rows: Sequence[Paired]) -> Iterator[Paired]:
        """The scores that show no harm, and cannot rule out a fall beyond the margin either."""
        for row in rows:
            if row.stratum or row.metric not in self.margins or row.status != "inconclusive":
                continue
            if not self._is_bounded(row):
                yield row

    def _is_bounded(self, row: Paired) -> bool:
        if row.low is None or row.high is None:
            return not row.groups_worse and row.groups * self._criteria.margin >= _RULE_OF_THREE
        worst = min(self._gain(row.metric, bound) for bound in (row.low, row.high))
        return worst >= -self.margins[row.metric]

    def _gain(self, name: str, difference: float) -> float:
        return difference if self._criteria.better[name] == "higher" else -difference

    def _too_many(self, lost: int, gained: int, total: int) -> bool:
        if lost > self._criteria.margin * total:
            return True
        return lost > gained and bool(mcnemar([[0, lost], [gained, 0]]).pvalue <= ALPHA)


def _only_candidate_failed(case: CaseChange) -> bool:
    return case.fails_unmatched and bool({"failed", "wrong_status"} & {*case.candidate.symptoms})


def _score_again(name: str) -> str:
    return f"score them again, or set it aside with --better {printable(name)}=neither"


def _span(before: Mapping[str, float], after: Mapping[str, float]) -> float:
    """A score from 0 to 1 has that span. Another's is known only from its values."""
    values = [*before.values(), *after.values()]
    least, most = min(values, default=0), max(values, default=0)
    return 1.0 if least >= 0 and most <= 1 else (most - least) or abs(most)
