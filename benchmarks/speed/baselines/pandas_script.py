"""What an analyst would write for the benchmark's plan: `python pandas_script.py READER EVENTS`.

The reader is pandas' own, in chunks, or the much faster one of Arrow, which takes the file whole.
The script validates nothing and runs no critical rule.
"""

import json
import sys

import numpy as np
import pandas as pd
import statsmodels.api as sm

WINDOW_MS = 60_000


def read_in_chunks(path):
    requests, outcomes = [], []
    with pd.read_json(path, lines=True, chunksize=100_000, dtype=False) as chunks:
        for chunk in chunks:
            asked = chunk[chunk["type"] == "request"]
            requests.append(
                asked[["request_id", "time", "user", "status", "difficulty"]].assign(
                    candidate=[arms["speed"] == "candidate" for arms in asked["arms"]],
                    latency=[stages["total"] for stages in asked["latency_ms"]],
                    expected=[documents[0] for documents in asked["expected"]],
                )
            )
            later = chunk["type"].isin(["reask", "open"])
            outcomes.append(chunk.loc[later, ["type", "request_id", "time", "document"]])
    return pd.concat(requests).drop_duplicates("request_id"), pd.concat(outcomes)


def read_with_arrow(path):
    events = pd.read_json(path, lines=True, engine="pyarrow", dtype_backend="pyarrow")
    asked = events[events["type"] == "request"]
    requests = asked[["request_id", "time", "user", "status", "difficulty"]].assign(
        candidate=(asked["arms"].struct.field("speed") == "candidate").astype(bool),
        latency=asked["latency_ms"].struct.field("total").astype(float),
        expected=asked["expected"].list[0],
    )
    later = events["type"].isin(["reask", "open"])
    outcomes = events.loc[later, ["type", "request_id", "time", "document"]]
    texts = dict.fromkeys(["request_id", "status", "difficulty", "expected"], str)
    requests = requests.astype(texts | {"time": int}).drop_duplicates("request_id")
    return requests, outcomes.astype({"request_id": str, "document": str, "time": int})


def compare(requests, y):
    """The stratified difference and its error clustered by user, with busy users capped."""
    weight = 1 / (1 + 0.05 * (requests.groupby("user")["user"].transform("size") - 1))
    cells = (
        requests.assign(w=weight, wy=weight * y)
        .groupby(["user", "difficulty", "candidate"], as_index=False)[["w", "wy"]]
        .sum()
    )
    design = pd.concat([cells["candidate"], pd.get_dummies(cells["difficulty"])], axis=1)
    fit = sm.WLS(cells["wy"] / cells["w"], design.astype(float), weights=cells["w"]).fit(
        cov_type="cluster", cov_kwds={"groups": cells["user"], "use_correction": False}
    )
    return fit.params.iloc[0], fit.bse.iloc[0]


def main(reader, path):
    requests, outcomes = {"chunks": read_in_chunks, "arrow": read_with_arrow}[reader](path)
    requests["user"] = pd.factorize(requests["user"])[0]
    as_of = max(requests["time"].max(), outcomes["time"].max())
    outcomes = outcomes.merge(requests[["request_id", "time", "expected"]], on="request_id")
    outcomes = outcomes[outcomes["time_x"] <= outcomes["time_y"] + WINDOW_MS]
    reasked = outcomes.loc[outcomes["type"] == "reask", "request_id"]
    right = outcomes.loc[outcomes["document"] == outcomes["expected"], "request_id"]
    answered = requests["status"] == "answered"
    mature = requests[requests["time"] <= as_of - WINDOW_MS]
    success = answered[mature.index] & ~mature["request_id"].isin(reasked)
    first = requests[answered & ~requests["candidate"]].nsmallest(1_000, "time", keep="all")
    limit = first["latency"].quantile(0.95) * np.where(requests["candidate"], 1.2, 1)
    answers = {
        "task_success": compare(mature, success),
        "right_document": compare(mature, mature["request_id"].isin(right)),
        "latency.total": compare(requests, ~answered | (requests["latency"] > limit)),
    }
    print(json.dumps(answers))


if __name__ == "__main__":
    main(*sys.argv[1:])
