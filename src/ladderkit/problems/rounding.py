"""The short types that a kernel's code really rounds to, as its instructions show."""

import re
from typing import TYPE_CHECKING

from ..compiler import compile_simulated
from ..elements import BFLOAT16

if TYPE_CHECKING:
    from ..kernel import Kernel

_IN_PTX = {"bf16": "bf16", "fp16": "f16", "tf32": "tf32"}  # The coarsest first
_MASKS = {"bf16": -(2**16), "tf32": -(2**13)}  # They clear the bits of a float that the type lacks.
_CONVERSIONS = ("cvt.rn", "cvt.rna", "cvt.rz", "relu", "satfinite")
# The last three are those of tanh and ex2, of an atomic, and of mma.sync.
_ARITHMETIC = ("add", "sub", "mul", "rn", "approx", "noftz", "row.col")


def uses(kernel: "Kernel", *parts: str) -> bool:
    return any(compile_simulated(program).uses(*parts) for program in kernel.programs)


def _has(kernel: "Kernel", operations: tuple[str, ...], precision: str) -> bool:
    kinds = _IN_PTX[precision], f"{_IN_PTX[precision]}x2"
    return uses(kernel, *(f"{operation}.{kind}" for operation in operations for kind in kinds))


def converts_to(kernel: "Kernel", precision: str) -> bool:
    if precision == "tf32" and uses(kernel, "tf32"):  # Tensor Cores cut the floats themselves.
        return True
    unpacks = precision == "bf16" and BFLOAT16 in kernel.array_types  # With the same mask
    if precision in _MASKS and not unpacks:
        masking = re.compile(rf"\band\.b32\s[^;]*, {_MASKS[precision]};")
        if any(masking.search(compile_simulated(program).ptx) for program in kernel.programs):
            return True
    return _has(kernel, _CONVERSIONS, precision)


def roundings(kernel: "Kernel") -> list[str]:
    """The coarsest first."""
    return [x for x in _IN_PTX if converts_to(kernel, x) or _has(kernel, _ARITHMETIC, x)]


def sums_fp8_on_tensor_cores(kernel: "Kernel") -> bool:
    """Those keep only about 14 bits of such a sum."""
    return uses(kernel, "e4m3", "e5m2") and kernel.tensor_cores
