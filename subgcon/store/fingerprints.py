"""Short hashes of what decides a result: settings, inputs and code."""

import ast
import hashlib
import importlib.util
import json
import os
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def code_fingerprint(names: Iterable[str]) -> str:
    """Of the source behind each name: a package of subgcon's, or a user's `module:Class`."""
    return fingerprint([_users_code(name.partition(":")[0]) if ":" in name else _own_code(name) for name in names])


def source_files(package: str) -> list[Path]:
    (root,) = importlib.import_module(package).__path__
    walk = os.walk(root, followlinks=True)
    return [Path(folder, name) for folder, _, names in walk for name in names if name.endswith(".py")]


@cache
def _own_code(package: str) -> list[str]:
    return sorted(map(_digest, source_files(package)))


def _users_code(module: str) -> dict[str, str]:
    """The module and what it imports, except for installed libraries other than its own package."""
    digests: dict[str, str] = {}
    waiting, seen = [module], set()
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if name in seen or top == "subgcon":
            continue
        seen.add(name)
        if top != module.partition(".")[0] and (not (spec := _find(top)) or _is_library(spec)):
            continue
        if (spec := _find(name)) and Path(path := str(spec.origin)).is_file():
            digests[name] = _digest(Path(path))
            with suppress(SyntaxError, ValueError, ImportError):  # Importing it will say what is wrong.
                waiting += _imported_by(ast.parse(Path(path).read_bytes()), spec.parent)
    return digests


def _is_library(spec: ModuleSpec) -> bool:
    """Installed anywhere: an environment may also use the system's packages, the user's or another one's."""
    origin = Path(str(spec.origin))
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(origin.parts)
    return is_installed or origin.is_relative_to(sysconfig.get_path("stdlib"))


def _imported_by(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from [base, *(f"{base}.{alias.name}" for alias in node.names)]


def _find(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except Exception:  # Finding a module runs its package, which may raise anything.
        return None


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
