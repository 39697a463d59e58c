"""Sizes as Kubernetes writes them: 20Gi, 20G, 2e10 or plain bytes."""

import decimal
import re

from moorage.util.errors import Invalid

KiB, MiB, GiB, TiB, PiB, EiB = (1024**power for power in range(1, 7))
MAX_BYTES = 2**63 - 1  # CSI's sizes are int64, and the API caps binary quantities here too

_BINARY = {"Ei": EiB, "Pi": PiB, "Ti": TiB, "Gi": GiB, "Mi": MiB, "Ki": KiB}
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_QUANTITY = re.compile(
    r"\+?(?P<number>[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})"
    r"(?:[eE](?P<exponent>[+-]?[0-9]{1,2})|(?P<unit>[KMGTPE]i|[numkMGTPE]?))"
)
_API_QUANTITY = re.compile(
    r"\+?(?P<number>[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
    r"(?:[eE](?P<exponent>[+-]?[0-9]+)|(?P<unit>[KMGTPE]i|[numkMGTPE]?))"
)
# Unlike a fraction, a decimal takes no longer for 1e999999 than for 1e9.
_DECIMALS = decimal.Context(prec=100, rounding=decimal.ROUND_CEILING, traps=[])


def bytes_in(quantity: str) -> int:
    """The bytes in a quantity that the API holds, from 0 to MAX_BYTES. It never raises.

    The API keeps every such number exactly, so what is read can be written and compared again.
    """
    match = _API_QUANTITY.fullmatch(quantity)
    return int(_DECIMALS.min(_bytes(match), MAX_BYTES)) if match else 0


def parse_size(text: str) -> int:
    """The bytes in a size that a person wrote, rounded up as Kubernetes does."""
    if not (match := _QUANTITY.fullmatch(text)):
        raise Invalid(f"{text!r} is not a size. Write it like 20Gi, 20G or 21474836480.")
    return int(_bytes(match))


def _bytes(match: re.Match[str]) -> decimal.Decimal:
    number, exponent, unit = match.groups()
    size = _DECIMALS.create_decimal(f"{number}e{exponent or _EXPONENTS.get(unit, 0)}")
    return _DECIMALS.to_integral_value(_DECIMALS.multiply(size, _BINARY.get(unit, 1)))


def exact_size(size: int) -> str:
    """The shortest binary quantity that means exactly this many bytes."""
    for unit, scale in _BINARY.items():
        if size and size % scale == 0:
            return f"{size // scale}{unit}"
    return str(size)


def human_size(size: int) -> str:
    """A size for messages. It rounds down, so that it never promises a byte too many."""
    for unit, scale in _BINARY.items():
        if size >= scale:
            return f"{size * 100 // scale / 100:g}{unit}"
    return f"{size} bytes"


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
