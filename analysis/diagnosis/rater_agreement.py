"""Agreement between those who scored the same answers."""

from collections.abc import Mapping, Sequence

import numpy as np

from stopline.analysis.diagnosis.model import Agreement

JUDGE = r"(?i)^judge($|[^a-z])"
"""A rater with such a name is a model. Any other is taken for a person."""


def agreement(
    score: str, judges: Sequence[str], requests: int, pairs: Mapping[tuple[float, float], int]
) -> Agreement:
    """`pairs` counts the two values given to one answer, the first judge's first.

    Quadratic weights make a 3 against a 4 a smaller miss than a 1 against a 4, and change nothing
    for yes/no scores. People are interchangeable, so each of their pairs counts both ways round,
    which for yes/no scores by a fixed number of raters is Fleiss' kappa.
    """
    levels, places = np.unique(np.array(list(pairs)).ravel(), return_inverse=True)
    table = np.zeros((len(levels), len(levels)))
    np.add.at(table, (places[::2], places[1::2]), list(pairs.values()))
    total = table.sum()
    offset = (table.sum(axis=1) - table.sum(axis=0)) @ levels / total
    kappa = None
    if len(levels) > 1:
        # It takes a second to load, which every start of the service would wait for.
        from statsmodels.stats.inter_rater import cohens_kappa

        distances = np.subtract.outer(levels, levels) ** 2
        both_ways = table if judges else table + table.T
        kappa = round(float(cohens_kappa(both_ways, distances, return_results=False)), 12)
    return Agreement(
        score=score,
        kind="people" if not judges else "judge_and_people" if len(judges) == 1 else "judges",
        judges=list(judges),
        requests=requests,
        pairs=int(total),
        same=np.trace(table) / total,
        kappa=kappa,
        offset=round(offset, 12) if judges else None,
    )
