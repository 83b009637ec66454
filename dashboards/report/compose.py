"""From a judgement to a finished report."""

from stopline.analysis.judgement import Judgement
from stopline.collector.diagnosis import diagnose
from stopline.collector.stage_latency import read_stage_latency
from stopline.collector.store import Store
from stopline.dashboards.report.choices import Format, Lang
from stopline.dashboards.report.document import Section
from stopline.dashboards.report.dossier import Details, Dossier, Source
from stopline.dashboards.report.failures import LISTED, failures_section
from stopline.dashboards.report.history import replay
from stopline.dashboards.report.language import Language, language
from stopline.dashboards.report.latency import latency_section
from stopline.dashboards.report.metrics import metric_sections
from stopline.dashboards.report.outline import outline
from stopline.dashboards.report.render import to_html, to_markdown
from stopline.dashboards.report.scores import scores_section
from stopline.dashboards.report.timeline import timeline_section


def gather(store: Store, judged: Judgement, source: Source) -> Dossier:
    """Blocks, and raises StoreError. After a promotion, later requests are left out."""
    verdict, rollout = judged.verdict, judged.rollout
    until = judged.seen.as_of
    if rollout.frozen and verdict.as_of:
        until = verdict.as_of.timestamp()
    details = Details(
        history=replay(judged),
        latencies=read_stage_latency(store, rollout.plan, until=until),
        diagnosis=diagnose(store, rollout, judged.findings, until, limit=LISTED),
        versions=_versions(judged),
    )
    return Dossier(verdict, rollout, judged.findings, source, details)


def figures(dossier: Dossier, say: Language) -> list[Section]:
    """The sections that take time to draw."""
    sections = list(metric_sections(dossier, say))
    details, plan = dossier.details, dossier.plan
    if details and any(details.diagnosis.requests.values()):
        sections += [
            timeline_section(dossier, details.history, say),
            latency_section(plan, details.latencies, say),
            failures_section(dossier, details.diagnosis, say),
            *scores_section(plan, details.diagnosis, say),
        ]
    return sections


def write(dossier: Dossier, lang: Lang, format_: Format) -> str:
    say = language(lang)
    document = outline(dossier, say, figures(dossier, say))
    return to_html(document) if format_ == "html" else to_markdown(document)


def _versions(judged: Judgement) -> dict[str, dict[str, list[str]]]:
    found: dict[str, dict[str, list[str]]] = {}
    for (arm, part), versions in judged.seen.versions.items():
        found.setdefault(judged.rollout.plan.arm_names[arm], {})[part] = versions
    return found
