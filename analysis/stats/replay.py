"""Some rules' moments at earlier times, for far less than a summary of each would cost."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stopline.analysis.plan.model import Plan, Rule
from stopline.analysis.stats.facts import Facts
from stopline.analysis.stats.observation import Observation
from stopline.analysis.stats.series import Traffic, Values, series_for
from stopline.analysis.stats.series_sums import Needed, moments_of, series_terms, usual_weighting
from stopline.analysis.stats.summary import are_mature, by_arm_and_step, combine, lay_out


def as_it_was(
    plan: Plan, facts: Facts, seen: Observation, rules: Sequence[Rule], times: Sequence[float]
) -> list[Observation]:
    """Each has the requests begun by its time, and serves these rules' estimates only."""
    series = [Traffic(), *filter(None, (series_for(plan, rule, seen.thresholds) for rule in rules))]
    series += (Values(rule.name) for rule in rules if not rule.counts_slow)
    needed: Needed = {each: {usual_weighting(plan)} for each in series}
    sums: dict[float, dict[str, Any]] = {}
    for part in facts.by_units():
        rows = np.flatnonzero(part.counts)
        part = part[rows[part.time[rows].argsort()]]
        ids, whole = lay_out(plan, part, seen.frame.step_starts)
        predicted = seen.frame.covariate.of(ids)
        for time in times:
            begun = slice(part.time.searchsorted(time, "right"))
            then, layout = part[begun], whole.where(part.time <= time)
            mature = are_mature(plan, then, time)
            terms = {each: series_terms(plan, then, layout, mature, each)[0] for each in needed}
            found = {
                "moments": moments_of(terms, needed, predicted),
                "feeds": by_arm_and_step(layout.shape[:2], layout.arm, layout.step, then.feeds),
            }
            sums[time] = combine(sums[time], found) if time in sums else found
    return [replace(seen, as_of=t, summary=replace(seen.summary, **sums[t])) for t in times]
