"""Loads slow modules on another thread, while this one waits for the engine."""

import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

STATSMODELS = "statsmodels.regression.linear_model"
"""The first comparison needs it, and it takes over a second."""


def preload(*modules: str) -> None:
    """For a process of Stopline's own. An error shows again where the module is needed."""
    import_module("pandas")  # both threads need it, and its modules import each other
    sys.setswitchinterval(0.0002)  # this thread waits so long after each call of the engine
    thread = ThreadPoolExecutor(1, "imports")
    for name in modules:
        thread.submit(import_module, name)
    thread.shutdown(wait=False)
