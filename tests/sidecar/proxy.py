"""Presents `moorage driver` as somebody else's, noting each call and changing what a test asks."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.message_factory import GetMessageClass

from moorage.csi.proto import csi_pb2 as csi
from tests.support.driver import METHODS


class Proxy(grpc.GenericRpcHandler):
    def __init__(self, name, socket, driver_socket):
        self.calls = defaultdict(list)
        # By method: a function of the request and of a call to the real driver.
        self.overrides = {"GetPluginInfo": lambda _, forward: _renamed(forward(), name)}
        self._channel = grpc.insecure_channel(f"unix:{driver_socket}")
        self._server = grpc.server(ThreadPoolExecutor(8), [self])
        socket.parent.mkdir(parents=True, exist_ok=True)
        self._server.add_insecure_port(f"unix:{socket}")
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()
        self._channel.close()

    def service(self, details):
        method = METHODS.get(details.method.rpartition("/")[2])
        if method is None:
            return None
        request_type, reply_type = map(GetMessageClass, (method.input_type, method.output_type))
        rpc = self._channel.unary_unary(
            details.method, request_type.SerializeToString, reply_type.FromString
        )

        def answer(request, context):
            self.calls[method.name].append(request)
            override = self.overrides.get(method.name, lambda _, forward: forward())
            try:
                return override(request, lambda: rpc(request, timeout=60, wait_for_ready=True))
            except (grpc.RpcError, Refusal) as error:
                context.abort(error.code(), error.details())

        return grpc.unary_unary_rpc_method_handler(
            answer, request_type.FromString, reply_type.SerializeToString
        )


class Refusal(Exception):
    def code(self):
        return self.args[0]

    def details(self):
        return f"the driver says {self.args[0].name}"


def with_capabilities(*kinds):
    capabilities = [{"rpc": {"type": kind}} for kind in kinds]
    return lambda request, forward: csi.ControllerGetCapabilitiesResponse(capabilities=capabilities)


def _renamed(reply, name):
    reply.name = name
    return reply
