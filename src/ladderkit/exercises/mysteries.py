"""The kernels to diagnose in the chapter on the diagnosis loop. Nothing here gives one away."""

from collections.abc import Mapping
from typing import Any

from ..display import running_shell
from ..errors import InputError
from ..kernel import Kernel
from ..kernel.plan import Run
from ..kernel.problem import Problem
from ..paths import KERNELS
from ..runtime.backend import Backend
from ..tensor_map import TensorMap

_BOXES = {"A": TensorMap(), "B": TensorMap()}
_LAUNCHES: dict[int, dict[str, Any]] = {
    **{number: {"block": (32, 32), "tile": (32, 32)} for number in range(7)},
    7: {"block": (16, 16), "tile": (128, 128)},
    8: {"block": (32, 4), "tile": (32, 32), "multiples": 32},
    9: {"block": 128, "tile": (64, 128), "shared": 49152, "tensor_maps": _BOXES},
}


class Mystery(Kernel):
    """A kernel to diagnose, which can hand you a copy of itself to mend."""

    @property
    def cell(self) -> str:
        """Its code as a `%%kernel` cell that makes `mine`."""
        options = ["--block {},{} --tile {},{}".format(*self.block, *self.tile)]
        options += [f"--shared {self.shared}"] * bool(self.shared)
        options += [
            f"--tensor-map {name}={x.rows},{x.cols}" for name, x in self.tensor_maps.items()
        ]
        if self.multiples != (1, 1, 1) and not self.tensor_maps:  # Maps bring their own.
            options.append("--multiples {},{},{}".format(*self.multiples))
        return f"%%kernel mine {' '.join(options)}\n{self.source.rstrip()}"

    def edit(self) -> None:
        """Put `cell` into the notebook, below this one. Outside Jupyter, print it."""
        if shell := running_shell():
            shell.set_next_input(self.cell)
        else:
            print(self.cell)

    def start(self, backend: Backend, problem: Problem, values: Mapping[str, Any]) -> Run:
        if self.tensor_maps and backend.name == "gpu":
            raise InputError(
                f"{self.label} is never launched on a GPU, where a faulty Hopper kernel can hang "
                "the card. Use lk.verify(k, live=False), and mend a copy from k.edit()."
            )
        return super().start(backend, problem, values)


def mystery(number: int) -> Mystery:
    """A kernel that is slow or wrong, for you to find out why. The book works number 0 through.

    `.edit()` gives you a copy in a cell, and `lk.grade("09_mystery_1", mine)` grades your mend.
    """
    if type(number) is not int or number not in _LAUNCHES:
        raise InputError(f"The mysteries are numbered 0 to {max(_LAUNCHES)}, not {number!r}.")
    path = KERNELS / "mysteries" / f"mystery_{number}.cu"
    return Mystery(path, **_LAUNCHES[number], label=f"mystery {number}")
