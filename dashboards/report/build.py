"""From a judgement to a finished report."""

from concurrent.futures import ThreadPoolExecutor

from stopline.analysis.decision.decide import Judgement
from stopline.analysis.decision.history import replay
from stopline.analysis.decision.segments import Segments, break_down
from stopline.analysis.diagnosis.period import period_of_look
from stopline.collector.diagnosis.diagnose import diagnose
from stopline.collector.requests.attributes import read_attributes
from stopline.collector.requests.latency import LatencyReader
from stopline.collector.store.client import Store
from stopline.dashboards.document.formats import Format, Lang
from stopline.dashboards.document.language import Language, language
from stopline.dashboards.document.model import Section
from stopline.dashboards.document.render import to_file
from stopline.dashboards.report.data import Details, ReportData, Source
from stopline.dashboards.report.layout import outline
from stopline.dashboards.report.sections.data_checks import has_requests
from stopline.dashboards.report.sections.failures import LISTED, failures_section
from stopline.dashboards.report.sections.latency import latency_section
from stopline.dashboards.report.sections.metrics import metric_sections
from stopline.dashboards.report.sections.scores import scores_section
from stopline.dashboards.report.sections.segments import segments_section
from stopline.dashboards.report.sections.timeline import timeline_section


def gather(store: Store, judged: Judgement, source: Source) -> ReportData:
    """Blocks, and raises StoreError. Events that arrived after the look are left out."""
    verdict, rollout = judged.verdict, judged.rollout
    period = period_of_look(rollout, verdict, judged.seen.arrived)
    stages = LatencyReader(rollout.plan)
    with ThreadPoolExecutor(1, "replay") as beside:  # by itself, it would leave a core idle
        history = beside.submit(replay, judged)
        diagnosis = diagnose(store, rollout, judged.findings, period, stages, limit=LISTED)
    details = Details(
        history=history.result(),
        latencies=stages.latencies(),
        diagnosis=diagnosis,
        versions=_versions(judged),
        segments=_segments(store, judged),
    )
    return ReportData(verdict, rollout, judged.findings, source, details)


def figures(data: ReportData, say: Language) -> list[Section]:
    """The sections that take time to draw."""
    sections = list(metric_sections(data, say))
    details, plan = data.details, data.plan
    if details and has_requests(data):
        sections += [
            timeline_section(data, details.history, say),
            latency_section(plan, details.latencies, details.diagnosis, say),
            failures_section(data, details.diagnosis, say),
            *scores_section(details.diagnosis, say),
        ]
        if details.segments:
            sections.append(segments_section(plan, details.segments, say))
    return sections


def write(data: ReportData, lang: Lang, format_: Format) -> str:
    say = language(lang)
    return to_file(outline(data, say, figures(data, say)), format_)


def _segments(store: Store, judged: Judgement) -> Segments | None:
    plan = judged.rollout.plan
    if not plan.segments:
        return None
    attributes = read_attributes(store, plan, plan.segments, judged.facts.request)
    as_of = judged.verdict.as_of
    return break_down(judged, attributes, as_of.timestamp() if as_of else 0)


def _versions(judged: Judgement) -> dict[str, dict[str, list[str]]]:
    found: dict[str, dict[str, list[str]]] = {}
    for (arm, part), versions in judged.seen.versions.items():
        found.setdefault(judged.rollout.plan.arm_names[arm], {})[part] = versions
    return found
