import asyncio

import pytest

from moorage.util.aio import wait_for_event


@pytest.mark.parametrize("turns_between", range(4))
def test_a_cancellation_is_not_lost_when_the_event_is_set_just_before(turns_between):
    async def main():
        event = asyncio.Event()

        async def loop():
            for _ in range(2):
                await wait_for_event(event, 1)

        task = asyncio.create_task(loop())
        await asyncio.sleep(0)
        event.set()
        for _ in range(turns_between):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(main())
