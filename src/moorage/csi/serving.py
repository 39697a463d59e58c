"""Serves CSI services on a Unix socket."""

import contextlib
import inspect
import os
import socket
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from moorage.csi.services import Answer, DriverError, Services, answers, reply
from moorage.util import errors

_MAX_SOCKET_PATH = 107
_GRACE_SECONDS = 5

_Context = grpc.aio.ServicerContext[Any, Any]


@contextlib.asynccontextmanager
async def serving(path: Path, services: Services) -> AsyncIterator[None]:
    _remove_stale_socket(path)
    server = grpc.aio.server()
    for service, implementation in services.items():
        methods = {
            method.name: _handler(method, answer)
            for method, answer in answers({service: implementation})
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


def _handler(method: MethodDescriptor, answer: Answer) -> "grpc.RpcMethodHandler[Any, Any]":
    decode = GetMessageClass(method.input_type).FromString
    encode = GetMessageClass(method.output_type).SerializeToString

    async def unary(request: Any, context: _Context) -> Any:
        try:
            return await reply(method, answer, request)
        except DriverError as error:
            await context.abort(error.code, str(error))

    async def stream(request: Any, context: _Context) -> AsyncIterator[Any]:
        async with contextlib.aclosing(answer(request)) as replies:
            async for one in replies:
                yield one

    if inspect.isasyncgenfunction(answer):
        return grpc.unary_stream_rpc_method_handler(stream, decode, encode)
    return grpc.unary_unary_rpc_method_handler(unary, decode, encode)
