"""A change to the cluster, as steps that can be shown before they are taken."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from moorage.kube.client import ApiError, Kube
from moorage.kube.objects import Object
from moorage.util.errors import Unavailable

_TIMEOUT_SECONDS = 120
_POLL_SECONDS = 0.2

_Kind = TypeVar("_Kind", bound=Object)


class Step(NamedTuple):
    description: str
    take: Callable[[], Awaitable[object]]


@dataclass
class Plan:
    """Any step may be the last one taken: planning again gives the rest."""

    steps: list[Step] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)  # what is left undone, and why

    def __add__(self, other: "Plan") -> "Plan":
        return Plan(self.steps + other.steps, list(dict.fromkeys(self.refusals + other.refusals)))

    @property
    def descriptions(self) -> list[str]:
        return [step.description for step in self.steps]


async def until_applied(
    kube: Kube, target: _Kind, change: Callable[[_Kind], Awaitable[object]]
) -> None:
    """Change the object as it is now, and again if somebody else was quicker. It may be gone."""
    while (found := await kube.get(type(target), target.key)) and found.uid == target.uid:
        try:
            await change(found)
            return
        except ApiError as error:
            if not error.outdated:
                raise


async def wait_for(
    kube: Kube, target: _Kind, condition: Callable[[_Kind], object] = lambda _: False
) -> None:
    """Return once the condition holds, or the object has gone."""
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            while found := await kube.get(type(target), target.key):
                if found.uid != target.uid or condition(found):
                    return
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        raise Unavailable(
            f"The node has not acted on {target.api.kind} {target.name} yet, and still may. "
            f"See `kubectl describe {target.api.plural} {target.name}`."
        ) from None
