"""What an answer may choose, and what its exercise decides for it."""

import numpy as np

from ..compiler.program import Program
from ..compiler.scan import Scan, declarations, expand, without_comments, words
from ..errors import InputError, OffTerms
from ..kernel import Kernel
from ..paths import KERNELS
from ..problems import Product
from .mysteries import other_mystery
from .terms import Exercise


def on_terms(exercise: Exercise, kernel: Kernel) -> Kernel:
    """The kernel, given the exercise's problem. Only its code and launch stay the reader's."""
    if kernel.trusted:  # It is right on every shape.
        if exercise.task:
            raise InputError(f"{kernel.name} is the plain product, and this exercise is not.")
        return kernel
    kernel.require_own_code()
    if exercise.is_ours and kernel.exercise not in (None, exercise.name):
        raise OffTerms(f"This kernel answers {kernel.exercise}, and not {exercise.name}.")
    if not kernel.exercise and (other := other_mystery(exercise.name, kernel.source)):
        raise OffTerms(
            f"This kernel has the code of {other}, and not of {exercise.name}. Start from your "
            "mystery's own cell, which .edit() gives."
        )
    if kernel.later or kernel.scratch:  # Only the first launch would be counted.
        raise OffTerms("An exercise is answered by one launch, with no scratch.")
    kernel = kernel.replace(
        task=exercise.own_task or Product(exercise.launch.get("layout", "rrr")),
        multiples=exercise.multiples,
        zeroed=exercise.launch.get("zeroed", False),
        asked_precision=None,
    )
    if exercise.task:
        if any(dtype.itemsize < np.dtype(exercise.dtype).itemsize for dtype in kernel.array_types):
            raise OffTerms(f"In this exercise the arrays are {exercise.dtype}.")
        return kernel
    if _is_cheaper(kernel, exercise.dtype):
        raise OffTerms(f"In this exercise A and B are {exercise.dtype}, and C is float32.")
    if kernel.square:
        raise OffTerms(
            "This kernel is for square matrices only. In this exercise M, K and N differ, so it "
            "needs all three."
        )
    if exercise.launch.get("tensor_maps"):
        return kernel.replace(multiples=kernel.task.multiples_for_tma(kernel))
    return kernel


def set_aside(exercise: Exercise, kernel: Kernel) -> list[str]:
    """A sentence on each thing that the kernel asks for, and `on_terms` does not give it."""
    said, layout = [], exercise.launch.get("layout", "rrr").lower()
    if kernel.own_task and not exercise.task:
        said.append("This exercise is the plain product, so the kernel's own task is set aside.")
    elif not exercise.task and kernel.layout != layout:
        said.append(f"This exercise's layout is {layout}, so the kernel's own is set aside.")
    if kernel.zeroed and not exercise.launch.get("zeroed", False):
        said.append("In this exercise nothing clears the output, so --zeroed is set aside.")
    return said


def _is_cheaper(kernel: Kernel, dtype: str) -> bool:
    """Shorter types would move fewer bytes or get a looser bound, and integers do no FMAs."""
    is_short = kernel.dtype.itemsize < np.dtype(dtype).itemsize or kernel.precision == "integer"
    return is_short or np.dtype(kernel.types.get("D", kernel.types["C"]).dtype).itemsize < 4


def borrows_answer(program: Program) -> bool:
    """Whether it runs a course file's kernel or multiply. Helpers like `ldmatrix` are fair."""
    headers = dict(program.headers)
    ours = {name for name in headers if name.endswith(".cu") and (KERNELS / name).is_file()}
    if any(name.startswith("exercises/") for name in ours):
        return True
    own = [program.entry, program.text, *(headers[name] for name in headers.keys() - ours)]
    offered = declarations(Scan(headers[name]) for name in ours)
    calls = {
        declaration.function: words(declaration.code)
        for declaration in offered
        if declaration.function
    }
    used = expand(words(" ".join(map(without_comments, own))), calls)
    return any(
        "__global__" in words(declaration.head)
        or {"C", "M", "K", "N"} <= set(declaration.parameter_names)
        for declaration in offered
        if declaration.function in used
    )
