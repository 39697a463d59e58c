"""Signal handling that lets a clean-up start, and finish."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def raised() -> contextlib.AbstractContextManager[None]:
    """A context in which SIGTERM and SIGHUP raise KeyboardInterrupt, as Ctrl-C does."""
    return _handled_by(signal.default_int_handler)


def ignored() -> contextlib.AbstractContextManager[None]:
    return _handled_by(lambda *_: None)


@contextlib.contextmanager
def _handled_by(handler: Callable[..., None]) -> Iterator[None]:
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in _SIGNALS if is_main_thread}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)
