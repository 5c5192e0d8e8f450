"""Hand-written PTX may have a constant expression, such as `16 * 4`, in place of a number."""

import ast
import operator
from collections.abc import Callable

# C and Python give these the same precedence.
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: lambda value, by: value << by % 64,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
}


def evaluate(text: str) -> int | None:
    """None unless it is made only of integers and those operators."""
    if text.isdecimal() and text[0] != "0":  # Nearly every offset: this is far quicker.
        return int(text)
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, LookupError, ValueError, RecursionError):
        return None


def _value(node: ast.expr) -> int:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left), _value(node.right))
    if isinstance(node, ast.UnaryOp):
        return _OPERATORS[type(node.op)](_value(node.operand))
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return node.value
    raise ValueError(node)
