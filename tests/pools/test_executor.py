"""A pool's upkeep outlives any error, and shows it as the pool's health."""

import asyncio

from moorage.backends.kinds import KINDS
from moorage.pools import pools_file
from moorage.pools.manager import PoolManager
from moorage.pools.pool import Pool
from tests.support.waiting import until


def test_an_unforeseen_error_makes_the_pool_unhealthy_until_it_passes(tmp_path, monkeypatch):
    def fail(pool):
        raise RuntimeError("nobody thought of this")

    async def story():
        manager = PoolManager(KINDS, tmp_path / "kubelet")
        text = f"pools: [{{name: a, type: file, path: {tmp_path}/a}}]"
        specs = pools_file.parse(text.encode(), KINDS)
        with monkeypatch.context() as patch:
            patch.setattr(Pool, "close", fail)  # the first step of opening it
            await manager.configure(specs, {})
            (pool,) = manager.pools
            assert pool.status.message == "nobody thought of this"
        await asyncio.to_thread(until, lambda: pool.status.healthy)
        await manager.configure([], {})
        await asyncio.to_thread(until, lambda: not manager.pools)

    asyncio.run(story())
