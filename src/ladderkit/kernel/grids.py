"""A grid of the reader's own: fixed sizes, a function, or a formula from the command line."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..dims import ceil_div
from ..errors import InputError
from ..problems.functions import call_by_name

MAX_FORMULA = 200
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,  # As in C
    ast.FloorDiv: operator.floordiv,
}


@dataclass(frozen=True)
class Formula:
    """A function of the sizes and parameters, such as `4 * cols`, from a command line."""

    text: str

    def __call__(self, **known: object) -> int:
        return grid_from(self.text, known, "formula")[0]


def grid_from(grid: object, known: Mapping[str, Any], what: str = "grid") -> tuple[int, ...]:
    """One to three sizes. `known` holds the task's sizes and the kernel's parameters."""
    value: Any
    if isinstance(grid, str):
        try:
            value = [_evaluate(part, known) for part in parse_formula(grid)]
        except KeyError as error:
            raise InputError(
                f"The {what} uses `{error.args[0]}`, but there are only {', '.join(known)}."
            ) from None
        except ZeroDivisionError:
            raise InputError(f"The {what} {grid} divides by zero.") from None
    else:
        value = call_by_name("The grid", grid, known) if callable(grid) else grid
    try:
        sizes = tuple(map(operator.index, value if np.ndim(value) else [value]))
    except (TypeError, ValueError):
        sizes = ()
    if not 1 <= len(sizes) <= 3 or min(sizes) < 0:
        raise InputError(f"A grid is one to three whole numbers, not {value!r}.")
    return sizes


def parse_formula(text: str) -> list[ast.expr]:
    """Its sizes, if it holds nothing but arithmetic. It is never run as Python."""
    try:
        if len(text) <= MAX_FORMULA:
            tree = ast.parse(text.strip(), mode="eval").body
            parts = tree.elts if isinstance(tree, ast.Tuple) else [tree]
            if 1 <= len(parts) <= 3 and all(map(_is_arithmetic, parts)):
                return parts
    except (SyntaxError, ValueError):
        pass
    raise InputError(
        "A grid's formula is one to three sizes, made of whole numbers, names such as M, + - * / "
        f"and cdiv(a, b), in at most {MAX_FORMULA} characters; got {text[:MAX_FORMULA]!r}."
    )


def _is_arithmetic(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(left, op, right):
            return type(op) in _OPERATORS and _is_arithmetic(left) and _is_arithmetic(right)
        case ast.Call(ast.Name("cdiv"), [left, right], []):
            return _is_arithmetic(left) and _is_arithmetic(right)
        case ast.Constant(value):
            return type(value) is int
    return isinstance(node, ast.Name)


def _evaluate(node: Any, known: Mapping[str, Any]) -> Any:
    match node:
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_evaluate(left, known), _evaluate(right, known))
        case ast.Call(_, [left, right]):
            return ceil_div(_evaluate(left, known), _evaluate(right, known))
        case ast.Name(name) if not isinstance(known.get(name), int):
            raise KeyError(name)
        case ast.Name(name):
            return known[name]
    return node.value
