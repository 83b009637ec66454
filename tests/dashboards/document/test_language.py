import ast
import re
from pathlib import Path
from string import Formatter
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from stopline.analysis.critical import rules
from stopline.analysis.critical.blind_spots import Gap
from stopline.analysis.critical.exposures import Status
from stopline.analysis.critical.failure import PERMISSION
from stopline.analysis.diagnosis.stages import STAGES, Symptom
from stopline.analysis.gate.model import Change
from stopline.analysis.permissions.level import Doubt
from stopline.analysis.plan import metrics
from stopline.analysis.rollout import Action
from stopline.analysis.verdict import Decision, Routing, RuleStatus, State
from stopline.dashboards.alerts.definitions import PageKind
from stopline.dashboards.document import language as module
from stopline.dashboards.document.language import language
from stopline.dashboards.document.model import Answer, Badge, Cell, Column, Document, Section, Table
from stopline.dashboards.document.render import to_file
from stopline.dashboards.document.text import Name
from stopline.dashboards.tables.comparisons import Standing
from tests.support.reports import Parsed

EN, KO = language("en"), language("ko")
ROOT = Path(module.__file__).parents[2]


def fields(entry):
    return {field for _, field, _, _ in Formatter().parse(entry) if field}


def test_both_catalogues_have_the_same_keys_with_the_same_fields():
    assert {key: fields(entry) for key, entry in KO.catalogue.items()} == {
        key: fields(entry) for key, entry in EN.catalogue.items()
    }


def test_no_korean_entry_is_left_in_english():
    same = {key for key, entry in KO.catalogue.items() if not re.search("[가-힣]", entry)}
    words = {re.sub(r"p{p}|{.*?}|p9[59]|%p|ms|[\W\d]", "", KO.catalogue[key]) for key in same}
    assert words == {""}


def test_no_korean_particle_depends_on_how_a_user_s_name_ends():
    ours = "need|others|failures|requests|theirs|steps"  # counts, which end in our own nouns
    particle = re.compile(rf"{{(?!(?:{ours}|way)}})\w+}}[이가은는을를와과]")
    assert [entry for entry in KO.catalogue.values() if particle.search(entry)] == []


def test_every_key_that_the_code_spells_out_exists():
    folders = ("dashboards", "service/web/console")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.*")]
    files = [file for file in files if file.suffix in (".py", ".html")]
    source = "".join(file.read_text("utf-8") for file in files)
    keys = set(re.findall(r"""say\(\s*["']([a-z_.]*[a-z])["']""", source))
    assert len(keys) > 100
    assert keys <= set(EN.catalogue)


@pytest.mark.parametrize("folder", ["terminal", "gate", "tables", "report"])
def test_every_key_exists_however_it_reaches_the_catalogue(folder):
    """Keys also stand in tuples, in conditions and in lists of columns."""
    families = "|".join({key.partition(".")[0] for key in EN.catalogue})
    files = set((ROOT / "dashboards" / folder).rglob("*.py")) - {ROOT / "dashboards/gate/junit.py"}
    keys = {
        node.value
        for file in files
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Constant)
        and re.fullmatch(rf"({families})\.[\w.]*\w", str(node.value))
    }
    not_keys = {"evidence.pass", "failures.csv", "latency.p"}
    assert len(keys) > 10
    assert [
        key
        for key in keys - not_keys
        if not any(k == key or k.startswith(f"{key}.") for k in EN.catalogue)
    ] == []


def test_a_terse_language_gives_ids_and_no_explanations():
    terse = language("en", terse=True)
    for say, names in (
        (EN, ["Cut from context", "re-ask rate", "permissions"]),
        (terse, ["cut_from_context", "reask", "permission"]),
    ):
        said = [
            say.term("stage.name", "cut_from_context"),
            say.metric_name("reask"),
            say.critical_rule(PERMISSION),
        ]
        assert list(map(str, said)) == names
        assert bool(say.gloss("gate.paired")) == (say is EN)


@pytest.mark.parametrize(
    ("family", "names"),
    [
        ("state", get_args(State)),
        ("decision", get_args(Decision)),
        ("gate.change", get_args(Change)),
        ("gate.answer", set(get_args(Decision)) - {"promote"}),
        ("action", get_args(Action)),
        ("routing.stop", get_args(Routing)),
        ("status", get_args(metrics.Status)),
        ("standing", get_args(Standing)),
        ("stage.name", STAGES),
        ("stage.meaning", STAGES),
        ("evidence.symptom", set(get_args(Symptom)) - {"missing_document"}),
        ("critical", get_args(RuleStatus)),
        ("checks.missing", get_args(Gap)),
        ("exposures.status", get_args(Status)),
        *((f"access.{part}", ("uncovered", *get_args(Doubt))) for part in ("cause", "way_out")),
        ("console.page.kind", get_args(PageKind)),
        *(
            (f"critical.{part}", [rule.removeprefix("critical.") for rule in rules.RULES])
            for part in ("name", "meaning", "happened", "lacks")
        ),
    ],
)
def test_every_name_that_the_product_uses_has_words(family, names):
    assert [name for name in names if not EN.has(f"{family}.{name}")] == []


def test_every_metric_and_note_has_words():
    assert [n for n in metrics.EXAMPLE_NAMES if isinstance(EN.metric_name(n), Name)] == []
    codes = re.findall(r'code="(\w+)"', (ROOT / "analysis/decision/warnings.py").read_text("utf-8"))
    assert codes
    assert [code for code in codes if not EN.has(f"note.{code}.text")] == []
    codes = re.findall(r'code="(\w+)"', (ROOT / "analysis/gate/decide.py").read_text("utf-8"))
    assert codes
    assert [code for code in codes if not EN.has(f"note.{code}.name")] == []


@given(st.text("a `|\\*_<>[]()&#@:/\n\t\u202e", min_size=1, max_size=12))
def test_any_name_comes_out_of_markdown_as_it_went_in(text):
    name = Name(text)
    table = Table([Column(name), Column("b")], [[Cell(name), Cell("last")]])
    answer = Answer(Badge("good", "Ship"), name)
    document = Document("en", "", "t", [], answer, [Section("s", "s", [table])])
    html = MarkdownIt("commonmark").enable("table").render(to_file(document, "md"))
    shown = re.findall("<code>(.*?)</code>", html)
    assert [Parsed(span).text for span in shown] == [str(name)] * 3
    assert "<td>last</td>" in html
