"""Chunks bound the memory of a reading."""

import queue
import threading

from stopline.collector.requests.chunks import in_pairs


def test_answers_do_not_pile_up_ahead_of_a_slow_reader():
    parts = iter(range(10))
    answers = in_pairs(str, parts)
    assert next(answers) == "0"
    assert next(parts) == 3
    assert list(answers) == list("12456789")


def test_a_reader_that_gives_up_waits_for_no_query():
    began, closed, outlived = threading.Event(), threading.Event(), queue.Queue()

    def ask(part):
        if part:
            began.set()
            outlived.put(closed.wait(60))

    answers = in_pairs(ask, range(9))
    next(answers)
    began.wait()
    answers.close()
    closed.set()
    assert outlived.get()
