"""A directory of finished installations, shared by every sandbox."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from moorage.host.files import opened
from moorage.util.errors import Invalid


def location() -> Path:
    if chosen := os.environ.get("MOORAGE_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "moorage").resolve()


def ensure(name: str, recipe: Iterable[str], install: Callable[[Path, Path], None]) -> Path:
    """The installation for this recipe, made by `install(target, scratch)` if it is missing.

    It gets its name only when whole, so that an interrupted one is never taken for finished.
    """
    cache = location()
    digest = hashlib.sha256("\n".join(recipe).encode()).hexdigest()[:12]
    finished, scratch = cache / f"{name}-{digest}", cache / f"{name}-unfinished"
    if finished.exists():
        return finished
    try:
        cache.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Invalid(
            f"The cache {cache} can't be made ({error.strerror}). Set MOORAGE_CACHE to another."
        ) from None
    with opened(cache, os.O_RDONLY | os.O_DIRECTORY) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            shutil.rmtree(scratch, ignore_errors=True)
            target = scratch / "target"
            target.mkdir(parents=True)
            try:
                install(target, scratch)
                target.rename(finished)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return finished
