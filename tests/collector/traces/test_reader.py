from contextlib import closing

import pytest

from stopline.collector.traces import otlp
from stopline.collector.traces.reader import SMALL_BYTES, Job, Reader, ReaderDiedError
from tests.support.traces import call, encoded, export, root

pytestmark = pytest.mark.slow


def test_a_large_post_reads_the_same_in_a_process_that_is_replaced_when_it_dies():
    said = {"input.value": "x" * SMALL_BYTES, "stopline.context": ["a", 7], "stopline.x": 1}
    job = Job(encoded(export([root(said), call(2)])), otlp.PROTOBUF, 9, {"exp": "exp"}, None)
    with closing(Reader()) as reader:
        assert reader.read(job) == job.run()
        with pytest.raises(otlp.TooManyError):
            reader.read(job._replace(most_spans=1))
        reader._process.kill()
        with pytest.raises(ReaderDiedError):
            reader.read(job)
        assert reader.read(job) == job.run()
        reader._process.stdin.close()  # as when the server is killed
        assert reader._process.wait(60) == 0
