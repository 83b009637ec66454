"""The gate's verdict as JUnit XML. It has a failure exactly when the gate does not advance."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from stopline.analysis.gate.model import CANDIDATE, CaseChange, Fall, GateVerdict
from stopline.analysis.text import printable

# Each is a test whether it trips or not, so that CI can show its history.
_RULES = ("critical", "gate.high_risk", "harm.pass", "harm.score", "evidence.pass", "check")
_OF_EVALUATIONS = ("evidence.score", "evidence.high_risk")


def gate_junit(verdict: GateVerdict) -> str:
    root = Element("testsuites", name="stopline gate")
    rules = SubElement(root, "testsuite", name="rules")
    properties = SubElement(rules, "properties")
    SubElement(properties, "property", name="decision", value=verdict.decision)
    for role, given in verdict.inputs.items():
        SubElement(properties, "property", name=f"{role}.sha256", value=given.sha256)
    for rule in _RULES + _OF_EVALUATIONS * verdict.of_evaluations:
        test = SubElement(rules, "testcase", classname="stopline.gate.rules", name=rule)
        if tripped := [r for r in verdict.reasons if f"{r.rule}.".startswith(f"{rule}.")]:
            _mark(test, "failure", "; ".join(f"{r.rule}: {r.message}" for r in tripped))
    cases = SubElement(root, "testsuite", name="cases")
    for case in verdict.cases:
        _add_case(cases, case, verdict)
    for element in (root, rules, cases):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(list(element.iter(tag)))))
    cases.set("skipped", str(len(list(cases.iter("skipped")))))
    indent(root)
    return tostring(root, "unicode", xml_declaration=True) + "\n"


def _add_case(suite: Element, case: CaseChange, verdict: GateVerdict) -> None:
    split = f"stopline.gate.{case.split or 'cases'}"
    test = SubElement(suite, "testcase", classname=split, name=printable(case.id))
    if found := _outcome(case, blocks=verdict.decision != "advance"):
        # The name has no place in it, so that a case keeps its history when rows move.
        where = f"{case.place.of(verdict.inputs[CANDIDATE].file)}: " if case.place else ""
        _mark(test, found[0], where + found[1])


def _outcome(case: CaseChange, *, blocks: bool) -> tuple[str, str] | None:
    result = case.candidate
    why = result.evidence if result.missed else f"{result.stage}: {result.evidence}"
    if result.critical or (case.change == "broke" and blocks):
        return "failure", why
    if case.risky_falls:
        return "failure", f"high risk, and worse in {_fallen(case.risky_falls)}"
    if case.fails_unmatched:
        return "skipped", f"fails, and the baseline has no pass or fail; {why}"
    if case.change == "unjudged":
        worse = f"; worse in {_fallen(case.falls)}" if case.falls else ""
        return "skipped", f"a run does not say whether it passes{worse}"
    if case.change == "broke":
        return "skipped", f"broke, within what the gate allows; {why}"
    if case.change == "still_fails":
        return "skipped", f"fails on the baseline too; {why}"
    return None


def _fallen(falls: Iterable[Fall]) -> str:
    return ", ".join(fall.metric for fall in falls)


def _mark(test: Element, tag: str, message: str) -> None:
    # XML cannot hold control characters, even escaped. Some CI servers show only the body.
    SubElement(test, tag, message=printable(message)).text = printable(message)
