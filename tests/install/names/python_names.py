"""A package's public names, read from its source and stubs, so that no framework is needed."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path


def of_package(package: Path) -> Iterator[str]:
    for file in package.rglob("*.py"):
        parts = file.relative_to(package.parent).with_suffix("").parts
        parts = parts[:-1] if file.stem == "__init__" else parts
        if not any(part.startswith("_") for part in parts):
            module = ".".join(parts)
            yield module
            for name in exported(file):
                yield from describe(f"{module}.{name}", *define(file, name))


def exported(file: Path) -> list[str]:
    _, statement = define(file, "__all__")
    if not isinstance(statement, ast.Assign):
        raise SystemExit(f"{file} is public, so it needs an __all__")
    return list(ast.literal_eval(statement.value))


def define(file: Path, name: str) -> tuple[Path, ast.AST | None]:
    """Follows a dotted name through our own imports to the statement that defines it."""
    first, _, rest = name.partition(".")
    tree = ast.parse(file.read_text())
    for statement in tree.body:
        if first in bound(statement):
            return file, statement
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            origin = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                if (alias.asname or alias.name) == first:
                    place, inner = (origin / alias.name, rest) if rest else (origin, alias.name)
                    return define(source_of(place), inner)
    return file, None


def source_of(module: Path) -> Path:
    files = [module / "__init__.py", module.with_suffix(".py"), module.with_suffix(".pyi")]
    return next(file for file in files if file.exists())


def bound(statement: ast.AST) -> list[str]:
    if isinstance(statement, (ast.ClassDef, ast.FunctionDef)):
        return [statement.name]
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
        return [name.id for name in names if isinstance(name.ctx, ast.Store)]
    return []


def describe(name: str, file: Path, statement: ast.AST | None) -> Iterator[str]:
    if isinstance(statement, ast.FunctionDef) and not is_property(statement):
        yield f"{name}({', '.join(parameters(statement.args))})"
        return
    yield name
    if isinstance(statement, ast.ClassDef):
        for member, definition in members(file, statement).items():
            if not member.startswith("_") or member.endswith("__"):
                yield from describe(f"{name}.{member}", file, definition)


def members(file: Path, class_: ast.ClassDef) -> dict[str, ast.AST | None]:
    """What a class defines, sets on `self`, or inherits from a class of ours."""
    found: dict[str, ast.AST | None] = {}
    for base in reversed(class_.bases):
        base_file, definition = define(file, ast.unparse(base).split("[")[0])
        if isinstance(definition, ast.ClassDef):
            found |= members(base_file, definition)
    for node in ast.walk(class_):
        is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_set and (target := ast.unparse(node).split("."))[:-1] == ["self"]:
            found[target[-1]] = None
    return found | {name: statement for statement in class_.body for name in bound(statement)}


def is_property(function: ast.FunctionDef) -> bool:
    return any(ast.unparse(it).endswith(("property", ".setter")) for it in function.decorator_list)


def parameters(arguments: ast.arguments) -> Iterator[str]:
    positional = arguments.posonlyargs + arguments.args
    yield from (it.arg for it in positional if it.arg not in ("self", "cls"))
    if arguments.vararg or arguments.kwonlyargs:
        yield f"*{arguments.vararg.arg if arguments.vararg else ''}"
    yield from (it.arg for it in arguments.kwonlyargs)
    if arguments.kwarg:
        yield f"**{arguments.kwarg.arg}"
