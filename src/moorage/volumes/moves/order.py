"""A move as a node is told of it, and the records that it has there."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from moorage.pools.executor import PoolExecutor
from moorage.pools.pool import Pool
from moorage.pools.record import Handle, Volume
from moorage.util.errors import Unavailable
from moorage.volumes.locks import SOURCE_TIMEOUT_SECONDS
from moorage.volumes.manager import VolumeManager

_Result = TypeVar("_Result")
Held = Sequence[tuple[Pool, Volume]]


class Member(NamedTuple):
    source: Handle
    target: Handle
    pool: str  # the target's
    generation: int | None  # the source's. A snapshot has none

    @property
    def snapshot(self) -> bool:
        return self.generation is None


@dataclass(frozen=True)
class Order:
    """Once its VolumeMove has gone, only the ID is known."""

    id: str
    namespace: str = ""
    name: str = ""
    peer: str = ""  # the node at the other end
    members: tuple[Member, ...] = ()


class Stored(NamedTuple):
    executor: PoolExecutor
    volume: Volume


def find(volumes: VolumeManager, wanted: Callable[[Volume], object]) -> list[Stored]:
    pools = volumes.pools.executors
    return [Stored(pool, one) for pool in pools for one in pool.pool.volumes() if wanted(one)]


def require_readable(pools: Iterable[Pool]) -> None:
    """Refuse to say that a record isn't there, while it may be on a disk that is missing."""
    for pool in pools:
        pool.require_usable()
        if pool.status.forget_token and not pool.status.healthy:
            raise Unavailable(f"Pool {pool.spec.name} lacks a disk. {pool.status.message}")


async def locked(
    volumes: VolumeManager, found: Sequence[Stored], work: Callable[[Held], _Result]
) -> _Result:
    """Run quick work on the present records of those that are still there, with their locks."""

    def run(_: object) -> _Result:
        records = ((pool.pool, pool.pool.record(one.name)) for pool, one in found)
        return work([(pool, one) for pool, one in records if one and one.state != "deleting"])

    if not found:
        return work([])
    return await volumes.locks.run(
        run,
        [executor for executor, _ in found],
        volumes={volume.name for _, volume in found},
        timeout=SOURCE_TIMEOUT_SECONDS,
    )


def save(pool: Pool, volume: Volume) -> Volume:
    """Store a new phase. After an error only the disk knows the phase, so that is read again."""
    with pool.failing_on_error():
        return pool.save(volume)
