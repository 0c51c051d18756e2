"""Reads from a module's `forward` which of its layers take the same input."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable, Collection, Iterator
from functools import cache

from torch import nn

_PLAIN_STATEMENTS = (ast.Assign, ast.AnnAssign, ast.Expr, ast.Return)
_MAY_SKIP = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.comprehension)


def sharing_an_input(module: nn.Module, layers: Collection[str]) -> Iterator[list[str]]:
    """Runs of `layers` that it always calls on one variable, which nothing else uses meanwhile."""
    runs: dict[str, list[str]] = {}
    for variable, layer in _uses(type(module).forward):
        if layer in layers:
            runs.setdefault(variable, []).append(layer)
        elif variable in runs:
            yield runs.pop(variable)
    yield from runs.values()


@cache
def _uses(forward: Callable[..., object]) -> list[tuple[str, str]]:
    """Each use of a variable in order, with LAYER if the use is `self.LAYER(variable)`."""
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(forward))).body[0]
    except (OSError, TypeError, SyntaxError):  # Typed at a prompt, or compiled.
        return []
    uses: list[tuple[str, str]] = []
    for statement in getattr(function, "body", ()):
        may_skip = any(isinstance(node, _MAY_SKIP) for node in ast.walk(statement))
        is_certain = isinstance(statement, _PLAIN_STATEMENTS) and not may_skip
        if any(map(_may_write, ast.walk(statement))):  # Perhaps to another name for a variable.
            names = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
            uses += [(variable, "") for variable in sorted(names)]
            continue
        uses += [(variable, layer if is_certain else "") for variable, layer in _in(statement)]
    return uses


def _in(node: ast.AST) -> Iterator[tuple[str, str]]:
    match node:
        case ast.Call(ast.Attribute(ast.Name("self"), layer), [ast.Name(variable)], []):
            yield variable, layer
        case ast.Name(variable):
            yield variable, ""
        case _:
            for child in sorted(ast.iter_child_nodes(node), key=_is_assigned):
                yield from _in(child)


def _may_write(node: ast.AST) -> bool:
    match node:
        case ast.AugAssign() | ast.Subscript(ctx=ast.Store()) | ast.keyword("out" | "inplace"):
            return True
    return isinstance(node, ast.Attribute) and node.attr.endswith("_")


def _is_assigned(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)
