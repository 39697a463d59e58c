"""Runs command lines without the standard library's names that typeshed says macOS lacks."""

import ast
import importlib
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

STUBS = Path(find_spec("mypy").origin).with_name("typeshed") / "stdlib"
MODULES = ("errno", "fcntl", "mmap", "os", "resource", "select", "signal", "socket", "time")


def names(statements, platform):
    system = SimpleNamespace(platform=platform, version_info=sys.version_info)
    for statement in statements:
        match statement:
            case ast.If(test, body, orelse):
                holds = eval(ast.unparse(test), {"sys": system})
                yield from names(body if holds else orelse, platform)
            case ast.ImportFrom(names=imported):
                yield from (one.name for one in imported)
            case ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]):
                yield name
            case ast.FunctionDef(name) | ast.ClassDef(name):
                yield name


def remove_linux_names():
    for name in MODULES:  # one by one, since `socket` looks at what `select` has
        module = importlib.import_module(name)
        stub = STUBS / ("os/__init__.pyi" if name == "os" else f"{name}.pyi")
        statements = ast.parse(stub.read_text()).body
        for missing in set(names(statements, "linux")) - set(names(statements, "darwin")):
            vars(module).pop(missing, None)
    for module, name in (("socket", "TCP_KEEPIDLE"), ("os", "O_DIRECT"), ("errno", "EUCLEAN")):
        assert not hasattr(sys.modules[module], name), name


if __name__ == "__main__":
    remove_linux_names()
    from moorage.cli.main import main

    for line in sys.argv[1:]:
        sys.argv[1:] = line.split()
        try:
            main()
        except SystemExit as end:
            print(f"{line} ended with {end.code or 0}")
