"""What an analyst would write for the plan in `tables.py`: `python polars_script.py TABLE`.

The script validates nothing and runs no critical rule.
"""

import json
import sys

import numpy as np
import polars as pl
import statsmodels.api as sm

IS_CANDIDATE, HAS_FAILED = pl.col("arm") == "candidate", pl.col("status") == "error"
WEIGHT = 1 / (1 + 0.05 * (pl.len().over("user") - 1))
HAS_SUCCEEDED = (pl.col("status") == "answered") & (pl.col("reask") == 0)


def compare(requests, y):
    """The stratified difference and its error clustered by user, with busy users capped."""
    cells = requests.group_by("user", "difficulty", "arm").agg(
        w=pl.col("weight").sum(), wy=(pl.col("weight") * y).sum()
    )
    strata = [(pl.col("difficulty") == name).alias(name) for name in ("easy", "medium", "hard")]
    design = cells.select(IS_CANDIDATE, *strata).cast(pl.Float64).to_numpy()
    fit = sm.WLS((cells["wy"] / cells["w"]).to_numpy(), design, cells["w"].to_numpy()).fit(
        cov_type="cluster", cov_kwds={"groups": cells["user"].to_numpy(), "use_correction": False}
    )
    return fit.params[0], fit.bse[0]


def main(path):
    table = pl.scan_parquet(path) if path.endswith(".parquet") else pl.scan_csv(path)
    requests = (
        table.unique("request_id")
        .select(
            *("arm", "time", "status", "difficulty", "latency_ms", "reask"),
            user=pl.col("user").cast(pl.Categorical).to_physical(),
            weight=WEIGHT,
        )
        .collect()
    )
    first = requests.filter(~HAS_FAILED & ~IS_CANDIDATE).bottom_k(1_000, by="time")
    first = first.sort("latency_ms").select("latency_ms", below=WEIGHT.cum_sum() - WEIGHT)
    usual = np.interp(0.95 * first["below"][-1], first["below"], first["latency_ms"])
    limit = pl.when(IS_CANDIDATE).then(usual * 1.2).otherwise(usual)
    answers = {
        "task_success": compare(requests, HAS_SUCCEEDED),
        "latency.total": compare(requests, HAS_FAILED | (pl.col("latency_ms") > limit)),
    }
    print(json.dumps(answers))


if __name__ == "__main__":
    main(*sys.argv[1:])
