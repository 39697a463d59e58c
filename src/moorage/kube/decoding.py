"""Decodes the API's JSON, in which tenants choose the size and the depth of some fields."""

import re
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from moorage.api import names
from moorage.kube import admission
from moorage.kube.objects import Object

# Ordinary objects are smaller, and are cached without a closer look.
MAX_UNTRIMMED_BYTES = 16 * 1024
MAX_ENTRIES = 64  # of labels, and of annotations
MAX_VALUE = 512  # of an annotation
MAX_STRING = 2048  # in any other field. The longest that Moorage writes is a message
MAX_DEPTH = 64

_CUT = "…"
_TOKEN = re.compile(rb'"[^"]*"?|([\[{])|([\]}])')
_KEPT_FIRST = {
    names.NODE_LABEL,
    names.ADMISSION,
    names.PROPOSAL,
    names.NUDGE,
    names.SELECTED_NODE,
    "volume.beta.kubernetes.io/storage-class",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/storage-resizer",
}

_Decoded = TypeVar("_Decoded")
_Kind = TypeVar("_Kind", bound=Object)


def decode(kind: type[_Decoded], content: bytes | msgspec.Raw) -> _Decoded:
    """The typed value. Raises only msgspec.DecodeError."""
    try:
        try:
            return msgspec.json.decode(content, type=kind)
        except RecursionError:
            # The API server allows 10,000 levels, as in managedFields. Moorage reads none so deep.
            return msgspec.json.decode(_flattened(bytes(content)), type=kind)
    except (RecursionError, UnicodeDecodeError) as error:
        raise msgspec.DecodeError(str(error)) from None


def decode_trimmed(kind: type[_Kind], content: msgspec.Raw) -> _Kind:
    """The object to cache: if it is a tenant's and large, with only what can matter."""
    found = decode(kind, content)
    if len(content) <= MAX_UNTRIMMED_BYTES or not found.metadata.namespace:
        return found
    found = _with_short_strings(found)
    metadata = found.metadata
    labels, annotations = _trimmed(metadata.labels), _trimmed(metadata.annotations)
    return replace(found, metadata=replace(metadata, labels=labels, annotations=annotations))


def is_cut(value: str) -> bool:
    """Whether the API may have a longer value than this cached one."""
    return value.endswith(_CUT)


def _with_short_strings(value: Any) -> Any:
    """The value with its long strings cut. The API doesn't limit a name in a reference."""
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value).items()
        return replace(value, **{name: _with_short_strings(one) for name, one in fields})
    if isinstance(value, tuple):
        return tuple(map(_with_short_strings, value))
    if isinstance(value, str) and len(value) > MAX_STRING:
        return value[:MAX_VALUE] + _CUT
    return value


def _trimmed(entries: dict[str, str]) -> dict[str, str]:
    keys = sorted(entries, key=lambda key: (key not in _KEPT_FIRST, "moorage.dev/" not in key))
    return {key: _cut(key, entries[key]) for key in keys[:MAX_ENTRIES]}


def _cut(key: str, value: str) -> str:
    limit = admission.MAX_LENGTH if key == names.ADMISSION else MAX_VALUE
    return value if len(value) <= limit else value[:MAX_VALUE] + _CUT


def _flattened(content: bytes) -> bytes:
    """The same JSON, with null for each array or object that lies deeper than MAX_DEPTH."""
    # With the escapes blanked out, every quote starts or ends a string.
    unescaped = content.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(unescaped):
        if token[1]:
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept.append(content[start : token.start()])
                start = len(content)
        elif token[2]:
            depth -= 1
            if depth == MAX_DEPTH:
                start = token.end()
    return b"null".join([*kept, content[start:]])
