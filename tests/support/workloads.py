"""Tenants that write without pause. An error in one fails its test."""

import contextlib
import itertools
import os
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from moorage.host.files import opened
from tests.support.waiting import until

BLOCK = 512


class Writer:
    def __init__(self):
        self.done = 0  # writes that are durable
        self.future = None

    def wait_for(self, more):
        """Wait for this many more writes, and return how many there have been."""
        wanted = self.done + more
        until(lambda: self.done >= wanted or self.future.done())
        if self.future.done():
            self.future.result()
        return self.done


@contextlib.contextmanager
def _repeating(write):
    writer, stop = Writer(), threading.Event()

    def run():
        for number in itertools.count(1):
            start = time.thread_time()
            write(number)
            writer.done = number
            # It leaves most of the processor, which may be the only one, to the driver.
            if stop.wait(10 * (time.thread_time() - start)):
                return

    with ThreadPoolExecutor(1) as thread:
        writer.future = thread.submit(run)
        try:
            yield writer
        finally:
            stop.set()
    writer.future.result()


@contextlib.contextmanager
def _writing(path, mode, offset):
    with path.open(mode, buffering=0) as file:

        def write(number):
            os.pwrite(file.fileno(), b"w" * BLOCK, offset(number))
            os.fsync(file.fileno())

        with _repeating(write) as writer:
            yield writer


def appending(path):
    return _writing(path, "wb", lambda number: (number - 1) * BLOCK)


def overwriting(device):
    return _writing(device, "r+b", lambda number: number % 1024 * BLOCK)


@contextlib.contextmanager
def sqlite(path):
    """Each transaction adds a row and changes a total, so that a torn one shows."""
    with contextlib.closing(sqlite3.connect(path, check_same_thread=False)) as database:
        database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA wal_autocheckpoint=16;"
            "CREATE TABLE entries (number INTEGER PRIMARY KEY, filler BLOB UNIQUE);"
            "CREATE TABLE total AS SELECT 0 AS sum;"
        )

        def commit(number):
            with database:
                database.execute("INSERT INTO entries VALUES (?, randomblob(100))", [number])
                database.execute("UPDATE total SET sum = sum + ?", [number])

        with _repeating(commit) as writer:
            yield writer


def checked_transactions(path):
    """How many transactions a database holds, having checked that it is whole and has no gap."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        count, last = database.execute("SELECT count(*), max(number) FROM entries").fetchone()
        assert count == last
        assert database.execute("SELECT sum FROM total").fetchone() == (last * (last + 1) // 2,)
        return count


@contextlib.contextmanager
def in_turn(paths):
    """Write each number durably to one file or device after another."""
    with contextlib.ExitStack() as stack:
        fds = [stack.enter_context(opened(path, os.O_WRONLY | os.O_CREAT)) for path in paths]

        def write(number):
            for fd in fds:
                os.pwrite(fd, number.to_bytes(8), 0)
                os.fsync(fd)

        yield stack.enter_context(_repeating(write))


def checked_turns(paths):
    """The last number that all of them hold, having checked that they are of one instant."""
    numbers = []
    for path in paths:
        with path.open("rb") as file:
            numbers.append(int.from_bytes(file.read(8)))
    assert numbers == sorted(numbers, reverse=True), numbers
    assert numbers[0] - numbers[-1] <= 1, numbers
    return numbers[-1]
