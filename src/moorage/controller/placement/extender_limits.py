"""Checks the size of each part of an extender's request before any of it is decoded.

Decoded, a body of many small values takes ten times its own size or more.
"""

import msgspec

from moorage.util.errors import Invalid
from moorage.util.http_server import Reply, Route
from moorage.util.quantity import MiB, human_size

MAX_NODES = 20_000
MAX_OBJECT_BYTES = 3 * MiB  # the API server's own limit

_NULL = msgspec.Raw(b"null")


class _Parts(msgspec.Struct, rename="pascal"):
    pod: msgspec.Raw = _NULL
    node_names: msgspec.Raw = _NULL
    nodes: msgspec.Raw = _NULL
    node_name_to_meta_victims: msgspec.Raw = _NULL


class _Node(msgspec.Struct, gc=False):
    metadata: msgspec.Raw


class _Nodes(msgspec.Struct):
    items: list[_Node] | None = None


def limited(route: Route) -> Route:
    """The same route, which refuses a request that is malformed or past the limits."""

    async def answer(body: bytes) -> Reply:
        try:
            _check(msgspec.json.decode(body, type=_Parts), body.count(b'"metadata"'))
            return await route(body)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise Invalid(f"This is not a scheduler's ExtenderArgs: {error}.") from None

    return answer


def _check(parts: _Parts, objects: int) -> None:
    _check_size(parts.pod, parts.node_names, parts.node_name_to_meta_victims)
    if max(objects - 1, bytes(parts.node_names).count(b",") + 1) > MAX_NODES:
        raise Invalid(f"The request is past the limit of {MAX_NODES} nodes.")
    nodes: _Nodes | None = msgspec.json.decode(parts.nodes, type=_Nodes | None)
    _check_size(*(node.metadata for node in (nodes and nodes.items) or ()))


def _check_size(*parts: msgspec.Raw) -> None:
    if any(len(part) > MAX_OBJECT_BYTES for part in parts):
        raise Invalid(
            "The pod, a node, or a list of names or victims is past the limit of "
            f"{human_size(MAX_OBJECT_BYTES)}."
        )
