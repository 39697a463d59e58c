"""Reads the pools file, and says exactly what is wrong with a bad one."""

import functools
import itertools
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import yaml

from moorage.pools.backend import PoolKind
from moorage.pools.spec import PoolSpec
from moorage.util.errors import Invalid, choices
from moorage.util.quantity import MiB

MAX_POOLS = 16
_MAX_FILE_BYTES = MiB
_EXAMPLE = "pools: [{name: default, type: file, path: /var/lib/moorage/default}]"
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# What a file that isn't YAML may have picked up on its way from a web page or an editor.
_HINTS = {
    b"```": " Remove the ``` lines around it.",
    "\N{NO-BREAK SPACE}".encode(): " It holds no-break spaces. Replace them with plain ones.",
    b"\t": " Indent with spaces, not tabs.",
}


def read(path: Path, kinds: tuple[PoolKind, ...]) -> list[PoolSpec]:
    try:
        with path.open("rb") as file:
            return parse(file.read(_MAX_FILE_BYTES + 1), kinds)
    except OSError as error:
        raise Invalid(f"The pools file {path} can't be read: {error.strerror}.") from None
    except Invalid as error:
        raise Invalid(f"The pools file {path} is wrong. {error}") from None


@functools.lru_cache(maxsize=1)  # the file is read every second, and seldom changes
def parse(content: bytes, kinds: tuple[PoolKind, ...]) -> list[PoolSpec]:
    document = _load(content)
    if not isinstance(document, dict) or not document:
        raise Invalid(f"It needs a list named pools, like this: {_EXAMPLE}")
    for key in document.keys() - {"pools"}:
        raise Invalid(f"{key}: this field is unknown. {choices(str(key), ['pools'])}")
    entries = document["pools"]
    if not isinstance(entries, list):
        raise Invalid(f"pools: this must be a list, like this: {_EXAMPLE}")
    if len(entries) > MAX_POOLS:
        raise Invalid(f"pools: there are {len(entries)}, and the limit is {MAX_POOLS}.")
    types = {kind.name: kind.spec for kind in kinds}
    specs = [_pool(entry, f"pools[{index}]", types) for index, entry in enumerate(entries)]
    for (first, one), (second, other) in itertools.combinations(enumerate(specs), 2):
        if clash := _clash(one, other):
            raise Invalid(f"pools[{first}] and pools[{second}] {clash}")
    return specs


def _pool(entry: object, where: str, types: dict[str, type[PoolSpec]]) -> PoolSpec:
    if not isinstance(entry, dict):
        raise Invalid(f"{where}: this must be a pool's fields, like this: {_EXAMPLE}")
    kind = entry.get("type")
    if not isinstance(kind, str) or kind not in types:
        problem = "this field is missing" if kind is None else f"{kind!r} is no kind of pool"
        raise Invalid(f"{where}.type: {problem}. {choices(str(kind), types)}")
    spec = types[kind]
    fields = {field.encode_name: field for field in msgspec.structs.fields(spec)}
    for key in entry:
        if key not in fields:
            hint = choices(str(key), fields)
            raise Invalid(f"{where}.{key}: a {kind} pool has no such field. {hint}")
    values: dict[str, Any] = {}
    for key, field in fields.items():
        if entry.get(key) is not None:
            values[field.name] = _value(entry[key], field.type, f"{where}.{key}")
        elif field.required:
            raise Invalid(f"{where}.{key}: this field is missing. Add it: a {kind} pool needs it.")
    try:
        return spec(**values)
    except Invalid as error:  # a rule between fields, whose message starts with the field's name
        raise Invalid(f"{where}.{error}") from None


def _value(given: object, kind: Any, where: str) -> object:
    if kind is bool and isinstance(given, str):
        if given.lower() not in _BOOLEANS:
            raise Invalid(f"{where}: {given!r} is neither true nor false. Write one of those.")
        return _BOOLEANS[given.lower()]
    try:
        return msgspec.convert(given, kind, dec_hook=lambda setting, text: setting.read(text))
    except (Invalid, msgspec.ValidationError) as error:
        message = str(error).replace("`array`", "a list").replace("`object`", "a map")
        raise Invalid(f"{where}: {message.replace('`str`', 'one value')}") from None


def _clash(one: PoolSpec, other: PoolSpec) -> str | None:
    if any(
        other.node_selector.get(key, value) != value for key, value in one.node_selector.items()
    ):
        return None  # no node has both
    if one.name == other.name:
        return (
            f"have the same name, {one.name}. Rename one, "
            "or give them nodeSelectors that no node matches together."
        )
    inner, outer = sorted((one.location, other.location), key=len, reverse=True)
    if f"{inner}/".startswith(f"{outer}/"):
        return f"both keep their data in {outer}. Give each a path or a group of its own."
    for mine, theirs in itertools.product(one.globs, other.globs):
        if fnmatchcase(mine, theirs) or fnmatchcase(theirs, mine) or mine == theirs:
            return f"would take the same devices, {mine} and {theirs}. Narrow one's devices."
    return None


class _Loader(yaml.SafeLoader):
    """A loader that leaves values as text, so `no`, `010` and `1e9` mean what their field says."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, rule) for tag, rule in rules if re.search(":(null|merge)$", tag)]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise Invalid(f"Line {line}: {key.value} is given twice. Remove one.")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _load(content: bytes) -> object:
    if len(content) > _MAX_FILE_BYTES:
        raise Invalid("It is larger than the limit of 1Mi.")
    try:
        documents = [found for found in yaml.load_all(content, _Loader) if found is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        hint = next((hint for mark, hint in _HINTS.items() if mark in content), "")
        raise Invalid(f"Line {line} is not valid YAML: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise Invalid("It is not text that can be read. Save it as UTF-8.") from None
    except RecursionError:
        raise Invalid(f"It is nested too deeply. It should look like this: {_EXAMPLE}") from None
    if len(documents) > 1:
        raise Invalid("It holds several YAML documents. Put all the pools in one list.")
    return documents[0] if documents else None
