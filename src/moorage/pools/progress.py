"""The progress of slow work, and the means of stopping it."""

from collections.abc import Callable

from moorage.util.errors import Busy


class Progress:
    """A Watcher for one operation. Its thread calls it often, and is stopped by its raising."""

    def __init__(self) -> None:
        self.done = self.total = 0
        self.doing = ""
        self._reason = ""
        self._needs: tuple[Callable[[], bool], str] | None = None

    @property
    def share(self) -> float:
        return min(1, self.done / self.total) if self.total else 0

    def begin(self, doing: str, total: int, done: int = 0) -> None:
        self.doing, self.total, self.done = doing, total, done

    def __call__(self, done: int) -> None:
        if self._needs and not self._needs[0]():
            self.stop(self._needs[1])
        if self._reason:
            raise Busy(self._reason)
        self.done = done

    def stop(self, reason: str) -> None:
        self._reason = reason

    def require(self, condition: Callable[[], bool], reason: str) -> None:
        """Stop once the condition fails."""
        self._needs = condition, reason
