"""Serves Python objects as CSI services on a Unix socket, and turns their errors into codes."""

import contextlib
import inspect
import logging
import os
import re
import socket
import time
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass

from moorage.csi.client import Code
from moorage.util import errors, metrics

log = logging.getLogger(__name__)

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
# A status travels in a header, and a client drops the call if that is too long.
_MAX_MESSAGE = 2000
_MAX_SOCKET_PATH = 107
_GRACE_SECONDS = 5
_WORD = re.compile(r"(?<!^)(?=[A-Z])")

_Answer = Callable[[Any], Any]
_Context = grpc.aio.ServicerContext[Any, Any]


@contextlib.asynccontextmanager
async def serving(path: Path, services: Mapping[ServiceDescriptor, object]) -> AsyncIterator[None]:
    """Serve the services. `CreateVolume` calls `create_volume(request)`; None is an empty reply."""
    _remove_stale_socket(path)
    server = grpc.aio.server()
    for service, implementation in services.items():
        methods = {
            method.name: _handler(method, answer)
            for method in service.methods
            if (answer := getattr(implementation, _WORD.sub("_", method.name).lower(), None))
        }
        handler = grpc.method_handlers_generic_handler(service.full_name, methods)
        server.add_generic_rpc_handlers([handler])
    try:
        server.add_insecure_port(f"unix:{path}")
    except RuntimeError:
        raise errors.Unavailable(f"No socket can be made at {path}.") from None
    path.chmod(0o600)
    await server.start()
    try:
        yield
    finally:
        await server.stop(_GRACE_SECONDS)
        path.unlink(missing_ok=True)


def _remove_stale_socket(path: Path) -> None:
    """Clear the path of a dead process's socket, and of nothing else."""
    if len(bytes(path)) > _MAX_SOCKET_PATH:
        raise errors.Invalid(f"{path} is too long for a socket: the limit is 107 bytes.")
    path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
    if not os.path.lexists(path):
        return
    if not path.is_socket():
        raise errors.Invalid(f"{path} exists and is not a socket. Choose another path.")
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(str(path)) == 0:
            raise errors.Unavailable(f"Another process is serving {path}. Stop it first.")
    path.unlink()


def _handler(method: MethodDescriptor, answer: _Answer) -> "grpc.RpcMethodHandler[Any, Any]":
    decode = GetMessageClass(method.input_type).FromString
    response = GetMessageClass(method.output_type)
    encode = response.SerializeToString

    async def unary(request: Any, context: _Context) -> Any:
        started, code = time.monotonic(), Code.CANCELLED
        try:
            reply, code = await answer(request), Code.OK
            return response() if reply is None else reply
        except Exception as error:
            known = (_CODES[kind] for kind in type(error).__mro__ if kind in _CODES)
            code = next(known, Code.INTERNAL)
            await context.abort(code, _explain(method, error))
        finally:
            metrics.CSI_SERVED.labels(method.name, code.name).observe(time.monotonic() - started)

    async def stream(request: Any, context: _Context) -> AsyncIterator[Any]:
        async with contextlib.aclosing(answer(request)) as replies:
            async for one in replies:
                yield one

    if inspect.isasyncgenfunction(answer):
        return grpc.unary_stream_rpc_method_handler(stream, decode, encode)
    return grpc.unary_unary_rpc_method_handler(unary, decode, encode)


def _explain(method: MethodDescriptor, error: Exception) -> str:
    # The request isn't logged: it may hold secrets.
    foreseen = isinstance(error, errors.MoorageError | OSError)
    level = logging.INFO if isinstance(error, errors.Busy) else logging.WARNING  # it only waits
    log.log(level, "%s failed: %s", method.name, error, exc_info=None if foreseen else error)
    return str(error).encode(errors="replace")[:_MAX_MESSAGE].decode(errors="ignore")
