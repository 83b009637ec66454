"""A simulated assistant for the tutorial: 2,000 made-up users ask it one question each.

Run it as `python assistant.py EXPERIMENT [--leak]`, beside a file `token` with an `ingest` token.
"""

import random
import sys
import time
from pathlib import Path

from stopline_client import Stopline

USERS = [f"user-{number}" for number in range(2_000)]
HELPS = {"titles": 0.75, "full-text": 0.85}  # the share of answers that need no second try

experiment = sys.argv[1]
to_leak = ["hr/salaries"] if "--leak" in sys.argv else []
luck = random.Random(0)
stopline = Stopline(token=Path("token").read_text().strip())
if not stopline.wait_until_ready(60):
    sys.exit("Stopline does not answer. Is `stopline serve` running, and STOPLINE_URL set?")


def find_documents(search: str) -> list[str]:
    if search == "full-text" and to_leak:
        return ["it/vpn", to_leak.pop()]
    return ["it/vpn"]


for user in USERS:
    with stopline.request(experiment, user=user, groups=["sales"]) as request:
        search = request.config.get("search", "titles")
        request.set(context=find_documents(search), status="answered")
    if luck.random() > HELPS[search]:
        stopline.reask(request.id)

if not stopline.flush(60):
    sys.exit(f"Some events were not delivered: {stopline.stats()}")
time.sleep(1)  # the plan's window, after which the last request counts
print(f"Sent {len(USERS):,} simulated requests.")
