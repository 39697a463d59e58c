"""Cuts a NodeStorage down to a size that etcd takes.

The names of volumes and snapshots are never cut, because whatever isn't among them counts as
missing. With their figures they take 1.1Mi at the most. The other lists only add to what is known
of those names.
"""

import shlex
from collections.abc import Iterable
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from moorage.api import names
from moorage.kube.node_storage import NodeStorageStatus, Omitted, Orphan, PoolReport
from moorage.util.quantity import KiB
from moorage.util.text import shorten

# etcd takes 1.5Mi by default, and the object's annotations may have the other 256Ki.
MAX_STATUS_BYTES = 1280 * KiB

_MAX_MESSAGE = 2048
_NOTICE_BYTES = 16 * KiB  # kept for the notice, the counts and the lists' own keys

_Item = TypeVar("_Item")


def stored_size(value: object) -> int:
    """The bytes of the value as the API server stores it, which escapes these three characters."""
    encoded = msgspec.json.encode(value)
    return len(encoded) + 5 * sum(map(encoded.count, b"<>&"))


def within_limit(status: NodeStorageStatus, node: str, orphans_from: str) -> NodeStorageStatus:
    """The status, cut if need be. Its orphans then start at that NAMESPACE/CLAIM/NAME."""
    if stored_size(status) <= MAX_STATUS_BYTES:
        return status
    pools = [replace(pool, message=shorten(pool.message, _MAX_MESSAGE)) for pool in status.pools]
    status = replace(status, message=shorten(status.message, _MAX_MESSAGE))
    bare = [replace(pool, orphans=(), without_data=(), retained={}) for pool in pools]
    room = MAX_STATUS_BYTES - _NOTICE_BYTES - stored_size(replace(status, pools=tuple(bare)))

    orphans = [orphan for pool in pools for orphan in pool.orphans]
    orphans.sort(key=lambda orphan: (_position(orphan) < orphans_from, _position(orphan)))
    # Those that have an object come first: `forget-pool` needs them, and makes orphans of them.
    unowned = set(map(_name, orphans))
    lost = {name for pool in pools for name in pool.without_data}
    owned_lost, used = _take(((name, name) for name in sorted(lost - unowned)), room // 2)
    room -= used
    # An orphan is never listed without the word that its data is missing.
    listed, used = _take(((one, [one, *lost & {_name(one)}]) for one in orphans), room)
    listed = _whole_claims(listed, orphans)
    dates = (pair for pool in pools for pair in pool.retained.items())
    dated, _ = _take(((name, {name: date}) for name, date in dates), room - used)

    kept = set(listed), {*owned_lost, *map(_name, listed)}, set(dated)
    pools = [_cut(pool, *kept) for pool in pools]
    for index, pool in enumerate(pools):
        if pool.omitted and (pool.omitted.orphans or pool.omitted.without_data):
            notice = _notice(node, orphans, len(listed), len(lost - unowned) - len(owned_lost))
            pools[index] = replace(pool, message=f"{pool.message} {notice}".lstrip())
            break
    return replace(status, pools=tuple(pools))


def _name(orphan: Orphan) -> str:
    return names.name_in(orphan.id)


def _claim(orphan: Orphan) -> str:
    return f"{orphan.claim_namespace}/{orphan.claim_name}/"


def _position(orphan: Orphan) -> str:
    return _claim(orphan) + _name(orphan)


def _take(items: Iterable[tuple[_Item, object]], room: int) -> tuple[list[_Item], int]:
    """The first items that fit, and their bytes. Each comes with what is stored for it."""
    taken, used = [], 0
    for item, stored in items:
        size = stored_size(stored) + 1
        if used + size > room:
            break
        taken.append(item)
        used += size
    return taken, used


def _whole_claims(listed: list[Orphan], orphans: list[Orphan]) -> list[Orphan]:
    """The list, less a claim with only some of its volumes, of which `recover` would choose one."""
    following = orphans[len(listed) : len(listed) + 1]
    split = [_claim(one) for one in following if one.claim_name]
    end = len(listed)
    while end and _claim(listed[end - 1]) in split:
        end -= 1
    return listed[:end] or listed


def _cut(pool: PoolReport, orphans: set[Orphan], lost: set[str], dated: set[str]) -> PoolReport:
    cut = replace(
        pool,
        orphans=tuple(filter(orphans.__contains__, pool.orphans)),
        without_data=tuple(filter(lost.__contains__, pool.without_data)),
        retained={name: date for name, date in pool.retained.items() if name in dated},
    )
    omitted = Omitted(
        orphans=len(pool.orphans) - len(cut.orphans),
        without_data=len(pool.without_data) - len(cut.without_data),
        retained=len(pool.retained) - len(cut.retained),
    )
    return cut if omitted == Omitted() else replace(cut, omitted=omitted)


def _notice(node: str, orphans: list[Orphan], listed: int, lost_unlisted: int) -> str:
    sentences = ["The node's report is too long, and was cut."]
    if lost_unlisted:
        sentences.append(
            f"It leaves out that {lost_unlisted} volumes or snapshots lack their data, "
            "so repeat any `moorage forget-pool`."
        )
    if listed < len(orphans):
        annotation = shlex.quote(f"{names.ORPHANS_FROM}={_position(orphans[listed])}")
        sentences.append(
            f"It lists {listed} of {len(orphans)} orphans. For the next ones, adopt or delete "
            f"these, or run `kubectl annotate --overwrite nodestorage {node} {annotation}`."
        )
    return " ".join(sentences)
