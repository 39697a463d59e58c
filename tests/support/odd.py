"""Odd values that the API server accepts."""

import json

from moorage.api import names

QUANTITIES = [
    *("1", "100m", "0.5", "1n", "1.5Ki", "33554432.5", "+32Mi", "32Mi", "1Pi", "1025Ti", "1E"),
    *("8Ei", "99Ei", "1e19", "1E19", "1e100", "1e9999", "123456789012345678901234567890"),
]
# For the fields and annotations that hold a name, and that the API doesn't check.
NAMES = [
    *("", ".", "..", "../nodes/node-1", "a/b", "a b", "%00", "a\0b", "a?watch=1", "line\nbreak"),
    *("\x1b[2J", "é😀", "[/bold]", "{0}%s", "…", "UPPER", "x" * 254, "y" * 30_000),
]
HANDLES = [
    *(":", "v1:", "v1::", "v1:default:", "v1:default:../..", "v1:nowhere:pvc-1", "v9:a:b", "a\0b"),
    *("v1:default:absent", "v1:default:" + "x" * 30_000, "line\nbreak", "😀:😀:😀"),
]
KEYS = [
    names.ADMISSION,
    names.SELECTED_NODE,
    names.PROPOSAL,
    names.NUDGE,
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/storage-resizer",
    "volume.alpha.kubernetes.io/pre-resize-capacity",
]
LABELS = ["", "node-1", "node-2", "absent", "a_b", "x" * 63]


def admission(uid="copied", **changes):
    need = {"pool": "default", "size": 1, "filesystem": "ext4"}
    return json.dumps({"format": 1, "uid": uid, "node": "node-1", "need": need} | changes)


ADMISSIONS = [
    '{"x":' + "[" * 20_000,
    '{"x":' + "[" * 20_000 + "]" * 20_000 + "}",
    '{"x":' * 20_000,
    '{"format":' + "9" * 5000 + "}",
    '{"uid":"\\ud800"}',
    *("", "null", "[]", "{}", '{"format":1e999}', " " * 100_000),
    admission(),
    admission(format=2),
]


def nested(depth):
    """JSON text, because Python can't encode such a value."""
    return '{"f:a":' * depth + "{}" + "}" * depth
