"""Keeps one of the soak's failures apart from some of its users' changes."""

import contextlib
import threading


class Gate:
    """Any number may pass at once. Closing it waits for them, and holds up the next."""

    def __init__(self):
        self._changed = threading.Condition()
        self._passing, self._closed = 0, False

    @contextlib.contextmanager
    def passing(self):
        with self._changed:
            self._changed.wait_for(lambda: not self._closed)
            self._passing += 1
        try:
            yield
        finally:
            with self._changed:
                self._passing -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def closed(self):
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._passing)
        try:
            yield
        finally:
            with self._changed:
                self._closed = False
                self._changed.notify_all()
