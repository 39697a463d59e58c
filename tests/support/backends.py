"""A backend in the test's own process, for what no call of the driver reaches."""

import contextlib

import yaml

from moorage.backends.kinds import KINDS
from moorage.pools import pools_file


@contextlib.contextmanager
def open_backend(home, pool):
    """`pool` is its entry in the pools file."""
    (home / "pools.yaml").write_text(yaml.safe_dump({"pools": [{"name": "default", **pool}]}))
    (spec,) = pools_file.read(home / "pools.yaml", KINDS)
    (kind,) = (kind for kind in KINDS if kind.name == spec.type)
    with contextlib.closing(kind.make(spec, home / "kubelet")) as backend:
        backend.open(may_create=True)
        yield backend
