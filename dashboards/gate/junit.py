"""The gate's verdict as JUnit XML. It has a failure exactly when the gate does not advance."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from stopline.analysis.gate.model import CaseChange, GateVerdict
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
        _add_case(cases, case, blocks=verdict.decision != "advance")
    for element in (root, rules, cases):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(list(element.iter(tag)))))
    cases.set("skipped", str(len(list(cases.iter("skipped")))))
    indent(root)
    return tostring(root, "unicode", xml_declaration=True) + "\n"


def _add_case(suite: Element, case: CaseChange, *, blocks: bool) -> None:
    place = f"stopline.gate.{case.split or 'cases'}"
    test = SubElement(suite, "testcase", classname=place, name=printable(case.id))
    why = f"{case.candidate.stage}: {case.candidate.evidence}"
    if case.candidate.critical or (case.change == "broke" and blocks):
        _mark(test, "failure", why)
    elif case.is_at_risk:
        _mark(test, "failure", f"high risk, and worse in {_fallen(case)}")
    elif case.change == "unjudged":
        worse = f"; worse in {_fallen(case)}" if case.falls else ""
        _mark(test, "skipped", f"nothing says whether it passes{worse}")
    elif case.change == "broke":
        _mark(test, "skipped", f"broke, within what the gate allows; {why}")
    elif case.change == "still_fails":
        _mark(test, "skipped", f"fails on the baseline too; {why}")


def _fallen(case: CaseChange) -> str:
    return ", ".join(fall.metric for fall in case.falls)


def _mark(test: Element, tag: str, message: str) -> None:
    # XML cannot hold control characters, even escaped. Some CI servers show only the body.
    SubElement(test, tag, message=printable(message)).text = printable(message)
