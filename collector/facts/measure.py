"""Reads an experiment's requests as another plan would count them, to size that plan."""

import numpy as np

from stopline.analysis.forecast.measured import Hashes, as_read_for, measure, narrowed
from stopline.analysis.forecast.measurements import Measured
from stopline.analysis.plan.model import Plan
from stopline.analysis.rollout import Rollout
from stopline.analysis.stats.facts import Facts
from stopline.collector.facts.query import FactReader
from stopline.collector.requests import chunks
from stopline.collector.requests.attributes import read_attributes
from stopline.collector.requests.fold_sql import UNIT_COLUMNS
from stopline.collector.store.client import Store


def measure_for(store: Store, plan: Plan, earlier: Rollout, now: float) -> Measured:
    """Raises StoreError, and UserError if there is too little to measure."""
    source = earlier.plan
    reader = FactReader(store, as_read_for(plan, source))
    parts = chunks.of_experiment(store, source.id)
    read = chunks.in_pairs(lambda chunk: reader.read(chunk.requests, chunk.alone), parts)
    facts = Facts.concatenate(list(read))
    admitted = np.ones(len(facts), bool)
    if audience := narrowed(plan, source):
        attributes = read_attributes(store, source, list(audience), facts.request)
        for name, (codes, values) in attributes.by_name.items():
            admitted &= np.array([value in audience[name] for value in values])[codes]

    def units_between(since: float, until: float) -> Hashes:
        (units,) = store.arrow(
            f"""SELECT DISTINCT cityHash64({UNIT_COLUMNS[plan.unit]}) FROM events
            WHERE type = 'request' AND NOT salvaged
                AND time BETWEEN {round(since * 1e6)} AND {round(until * 1e6)}"""
        ).columns
        return np.asarray(units, np.uint64)

    return measure(plan, earlier, facts, admitted, units_between, now)
