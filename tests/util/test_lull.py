import asyncio
from types import SimpleNamespace

import pytest

from moorage.util import aio


@pytest.mark.parametrize(
    ("disturbances", "released"),
    [
        ([], 100),
        ([100], 102),
        ([100, 101, 102.5], 104.5),
        (range(100, 200), 110),  # its patience ends
        ([*range(50, 70), 100], 102),  # and is renewed by a pause
    ],
)
def test_work_waits_for_a_pause_but_not_for_ever(monkeypatch, disturbances, released):
    lull, coming, now = aio.Lull(quiet=2, timeout=10), list(disturbances), 0

    async def sleep(seconds):
        nonlocal now
        end = now + seconds
        while coming and coming[0] <= end:
            now = coming.pop(0)
            lull.disturb()
        now = end

    async def story():
        await sleep(100)
        await lull.wait()

    monkeypatch.setattr(aio, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(aio, "asyncio", SimpleNamespace(sleep=sleep))
    asyncio.run(story())
    assert now == released
