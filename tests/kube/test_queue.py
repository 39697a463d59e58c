import asyncio

from moorage.kube.queue import QueueOptions, WorkQueue, stuck
from moorage.util.aio import run_together
from moorage.util.errors import Unavailable


def drive(queue, story):
    asyncio.run(asyncio.wait_for(run_together(queue.run(), story()), 30))


def test_adds_during_a_pass_merge_into_one_more_and_other_keys_go_on():
    passes, release = asyncio.Queue(), asyncio.Event()

    async def reconcile(key):
        passes.put_nowait(key)
        await release.wait()

    async def story():
        queue.add("a")
        assert await passes.get() == "a"
        for key in "aaab":
            queue.add(key)
        assert await passes.get() == "b"
        release.set()
        assert await passes.get() == "a"
        queue.add("last")
        assert await passes.get() == "last"

    queue = WorkQueue("test", reconcile)
    drive(queue, story)


def test_a_partition_whose_workers_are_all_stuck_delays_no_other():
    passes = asyncio.Queue()

    async def reconcile(key):
        passes.put_nowait(key)
        await asyncio.Event().wait()

    async def story():
        for key in ("stuck 1", "stuck 2", "stuck 3", "well 1"):
            queue.add(key)
        assert [await passes.get() for _ in range(3)] == ["stuck 1", "stuck 2", "well 1"]

    queue = WorkQueue("test", reconcile, QueueOptions(workers=2), lambda key: key.split()[0])
    drive(queue, story)


def test_a_failure_is_retried_and_so_is_a_pass_that_asks_for_it():
    outcomes, done = [Unavailable("no"), KeyError("bug"), 0.01], asyncio.Event()

    async def reconcile(key):
        if not outcomes:
            return done.set()
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    async def story():
        queue.add("a")
        await done.wait()

    queue = WorkQueue("test", reconcile, QueueOptions(first_retry=0.001))
    drive(queue, story)
    assert outcomes == []


def test_the_back_off_doubles_up_to_its_limit():
    options = QueueOptions(first_retry=1, longest_retry=5)
    assert [options.pause(failures) for failures in (1, 2, 3, 4, 10**6)] == [1, 2, 4, 5, 5]


def test_a_pass_that_never_ends_fails_the_health_probe():
    started = asyncio.Event()

    async def reconcile(key):
        started.set()
        await asyncio.Event().wait()

    async def story():
        assert stuck() is None
        queue.add("a")
        await started.wait()
        assert "hanging" in stuck()

    queue = WorkQueue("hanging", reconcile, QueueOptions(stuck_after=0))
    drive(queue, story)
