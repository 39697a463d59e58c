"""Which Events the recorder posts, on a clock that the test sets."""

from moorage.kube.core import Node
from moorage.kube.events import Recorder
from tests.support.objects import make


def test_a_message_is_repeated_rarely_and_new_ones_come_at_a_limited_rate(monkeypatch):
    recorder = Recorder(None, "test")

    def recorded(seconds, *messages, about="busy"):
        monkeypatch.setattr("time.monotonic", lambda: seconds)
        before = recorder._pending.qsize()
        for message in messages:
            recorder.warning(make(Node, about), "Reason", message)
        return recorder._pending.qsize() - before

    assert [recorded(seconds, "same", "same") for seconds in (0, 599, 600)] == [1, 0, 1]
    assert recorded(2000, *"abcdefghijkl") == 10
    assert recorded(2000, "a", about="other") == 1
    assert [recorded(seconds, "m", "n") for seconds in (2059, 2060)] == [0, 1]
