"""The `moorage` command."""

import importlib
import sys

from moorage.cli.daemons import DAEMONS
from moorage.util.errors import MoorageError


def main() -> None:
    # Imported on demand: a daemon's memory shouldn't hold Typer, Rich or the other daemons.
    try:
        if sys.argv[1:2] and sys.argv[1] in DAEMONS:
            importlib.import_module(f"moorage.cli.daemons.{sys.argv[1]}").main(sys.argv[2:])
        else:
            importlib.import_module("moorage.cli.app").app()
    except MoorageError as error:
        sys.exit(f"moorage: {error}")
