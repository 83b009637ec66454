"""Fixtures for every suite, and the rule that in CI a skip is a failure."""

import gc
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command line does
os.environ["COLUMNS"] = "120"  # tables then wrap alike in every terminal
gc.set_threshold(50_000)  # as the command line does

SHARED = Path(__file__).resolve().parents[2] / "shared"

pytest_plugins = ["tests.support.schedule", "tests.support.stores", "tests.support.services"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Finds a file of public data or a schema, which live beside the checkout."""

    def find(relative):
        if not (SHARED / relative).exists():
            pytest.skip(f"../shared/{relative} is missing")
        return SHARED / relative

    return find


@pytest.fixture(scope="session")
def program():
    """Finds an outside program, such as `promtool`."""

    def find(name):
        return shutil.which(name) or pytest.skip(f"{name} is not installed")

    return find


@pytest.fixture(autouse=True)
def _usual_switch_interval():
    """`analyze` shortens it for its own process, which would slow every later test's threads."""
    usual = sys.getswitchinterval()
    yield
    sys.setswitchinterval(usual)


def pytest_collection_finish():
    gc.freeze()  # no later collection needs to walk the libraries and the tests themselves


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


def _fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skip fails in CI: {report.longrepr}"
    return report
