"""The routes that every daemon serves at --http-endpoint."""

from collections.abc import Callable

import prometheus_client

from moorage.kube.queue import stuck
from moorage.util import http_server


def routes(
    unready: Callable[[], str | None], metrics_path: str = "/metrics"
) -> dict[str, http_server.Route]:
    return {
        "GET /healthz": http_server.probe(stuck),
        "GET /readyz": http_server.probe(unready),
        f"GET {metrics_path}": _metrics,
    }


async def _metrics(_: bytes) -> http_server.Reply:
    return http_server.Reply(200, prometheus_client.generate_latest(), "text/plain; version=0.0.4")
