"""The daemons' common parts: their flags, their logging and their way of ending."""

import argparse
import asyncio
import json
import logging
import os
import resource
import signal
import sys
from collections.abc import Coroutine
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NoReturn

import uvloop

from moorage.cli.daemons import DAEMONS
from moorage.host import heap
from moorage.util.aio import run_together
from moorage.util.errors import MoorageError

log = logging.getLogger(__name__)


def parser(name: str) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(
        f"moorage {name}", description=DAEMONS[name], allow_abbrev=False
    )
    flags.add_argument("--log-level", choices=("debug", "info", "warning"), default="info")
    flags.add_argument("--log-format", choices=("text", "json"), default="text")
    return flags


def add_driver_flags(flags: argparse.ArgumentParser) -> None:
    node = os.environ.get("NODE_NAME")
    flags.add_argument(
        "--node-name", default=node, required=not node, help="this node (default: $NODE_NAME)"
    )
    flags.add_argument("--pools", type=Path, required=True, metavar="FILE", help="the pools file")
    flags.add_argument(
        "--kubelet-dir",
        type=Path,
        default=Path("/var/lib/kubelet"),
        metavar="DIR",
        help="kubelet's root directory (default: %(default)s)",
    )
    flags.add_argument(
        "--host-root",
        type=_directory,
        default=Path("/"),
        metavar="DIR",
        help="in a container, where the node's / is mounted; pools' paths are beneath it",
    )


def _directory(text: str) -> Path:
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"{text!r} is no directory. Mount the node's / there.")
    return Path(text)


def add_cluster_flags(flags: argparse.ArgumentParser) -> None:
    flags.add_argument(
        "--kubeconfig",
        type=Path,
        metavar="FILE",
        help="default: the pod's service account, else $KUBECONFIG, else ~/.kube/config",
    )
    flags.add_argument(
        "--namespace",
        default=os.environ.get("NAMESPACE"),
        help="where Moorage keeps its own objects (default: $NAMESPACE, else the kubeconfig's)",
    )
    flags.add_argument(
        "--http-endpoint",
        type=address,
        metavar="HOST:PORT",
        help="where to serve /healthz, /readyz and /metrics (default: nowhere)",
    )


def run(daemon: Coroutine[Any, Any, None], log_level: str, log_format: str) -> NoReturn:
    logging.basicConfig(level=log_level.upper(), format="%(asctime)s %(levelname)s %(message)s")
    if log_format == "json":
        logging.root.handlers[0].setFormatter(_JsonFormatter())
    heap.prepare()
    # A copy of a tree keeps each level open, at both ends.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    status = 1
    try:
        work = run_together(daemon, heap.collect_regularly(), _until_signalled())
        uvloop.new_event_loop().run_until_complete(work)
        status = 0
    except (MoorageError, OSError) as error:
        print(f"moorage: {error}", file=sys.stderr, flush=True)
    except Exception:
        log.exception("Moorage failed.")
    # Threads aren't waited for: one may be stuck on a dead disk, and any may be killed safely.
    os._exit(status)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


async def _until_signalled() -> None:
    signalled = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    await signalled.wait()


def address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} should look like 127.0.0.1:8080 or :8080")
    return host.strip("[]"), int(port)
