"""Python objects as CSI services: which method answers an RPC, and what its errors become."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

from moorage.util import errors, metrics

log = logging.getLogger(__name__)

Code = grpc.StatusCode
Services = Mapping[ServiceDescriptor, object]
Answer = Callable[[Any], Any]

_CODES: dict[type[Exception], Code] = {
    errors.Invalid: Code.INVALID_ARGUMENT,
    errors.OutOfRange: Code.OUT_OF_RANGE,
    errors.NotFound: Code.NOT_FOUND,
    errors.Conflict: Code.ALREADY_EXISTS,
    errors.NoRoom: Code.RESOURCE_EXHAUSTED,
    errors.WrongState: Code.FAILED_PRECONDITION,
    errors.Busy: Code.ABORTED,
    errors.Unavailable: Code.UNAVAILABLE,
}
_NOT_FINAL = (Code.CANCELLED, Code.DEADLINE_EXCEEDED, Code.UNAVAILABLE, Code.ABORTED)
# A status travels in a header, and a client drops the call if that is too long.
_MAX_MESSAGE = 2000


class DriverError(errors.MoorageError):
    def __init__(self, code: Code, message: str | None = None) -> None:
        super().__init__(message or code.name)
        self.code = code

    @property
    def final(self) -> bool:
        """Whether nothing is still running. "Exhausted" promises that only of CreateVolume."""
        return self.code not in (*_NOT_FINAL, Code.RESOURCE_EXHAUSTED)

    @property
    def in_progress(self) -> bool:
        """Whether the driver is still at work, so that nothing is wrong and a retry is due."""
        return self.code in (Code.ABORTED, Code.DEADLINE_EXCEEDED)


def path_of(method: MethodDescriptor) -> str:
    return f"/{method.containing_service.full_name}/{method.name}"


def answers(services: Services) -> Iterator[tuple[MethodDescriptor, Answer]]:
    """Each RPC with its handler: `CreateVolume` has its service's `create_volume`, and so on."""
    for service, implementation in services.items():
        for method in service.methods:
            snake_case = re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower()
            if answer := getattr(implementation, snake_case, None):
                yield method, answer


async def reply(method: MethodDescriptor, answer: Answer, request: Any) -> Any:
    """The handler's reply to a request. Any failure is raised as a DriverError."""
    started, code = time.monotonic(), Code.CANCELLED
    try:
        result, code = await answer(request), Code.OK
        return result
    except Exception as error:
        code = next((_CODES[kind] for kind in type(error).__mro__ if kind in _CODES), Code.INTERNAL)
        raise DriverError(code, _explain(method, error)) from None
    finally:
        metrics.CSI_SERVED.labels(method.name, code.name).observe(time.monotonic() - started)


def _explain(method: MethodDescriptor, error: Exception) -> str:
    # The request isn't logged: it may hold secrets.
    foreseen = isinstance(error, errors.MoorageError | OSError)
    log.warning("%s failed: %s", method.name, error, exc_info=None if foreseen else error)
    return str(error).encode(errors="replace")[:_MAX_MESSAGE].decode(errors="ignore")
