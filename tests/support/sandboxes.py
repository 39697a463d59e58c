import contextlib
import os
import tempfile
from pathlib import Path

from moorage.sandbox import versions
from moorage.sandbox.cluster import down
from moorage.sandbox.up import up

# The version that the shared sandboxes run.
KUBERNETES = versions.resolve(os.environ.get("MOORAGE_KUBERNETES", versions.NEWEST))


@contextlib.contextmanager
def throwaway_sandbox(options):
    directory = Path(tempfile.mkdtemp(prefix="moorage-sandbox-", dir="/var/tmp"))
    try:
        yield up(directory, options)
    finally:
        down(directory)
        directory.rmdir()
