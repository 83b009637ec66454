"""Chunks bound the memory of a reading."""

from stopline.collector.requests.chunks import in_pairs


def test_answers_do_not_pile_up_ahead_of_a_slow_reader():
    parts = iter(range(10))
    answers = in_pairs(str, parts)
    assert next(answers) == "0"
    assert next(parts) == 3
    assert list(answers) == list("12456789")
