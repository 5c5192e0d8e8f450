"""`Kernel`: CUDA source with its launch shape, behind the one launch signature."""

import contextlib
import copy
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..compiler import Resources, compile_program, compile_simulated, target
from ..compiler.headers import Headers
from ..compiler.source import Source
from ..device import Device
from ..dims import Dims, by_name, ceil_div, check_dims, check_product
from ..errors import CompileError, CompileLimit, InputError, SetupError, public
from ..runtime import backend as backends
from ..runtime.arrays import as_matrix, check_writable, copy_into
from ..runtime.backend import Backend, Launcher
from ..runtime.tensors import stream_for
from ..tensor_map import TensorMap
from .binding import MATRICES, SIZES, Binding, Parameter
from .calling import call
from .elements import decode, precision_of
from .grids import grid_from, parse_formula
from .mapped import as_pointers, as_tensor_maps, described, multiples_for
from .options import (
    as_dict,
    as_multiples,
    as_precision,
    as_task,
    input_type,
    launch_shape,
)
from .plan import Outcome, Plan, Run
from .problem import Problem
from .product import Product
from .task import Task

Pair = int | tuple[int, ...] | list[int]
AnyKernel = TypeVar("AnyKernel", bound="Kernel")

# A grid is at most 65,535 blocks high. A multiple of 16 keeps each slab's pointers aligned.
MAX_GRID_ROWS = 65_520


class Kernel:
    """A CUDA kernel and its launch. It computes `C[M,N] = A[M,K] · B[K,N]`, or else its `task`.

    Args:
        source: CUDA text, or the path of a .cu file.
        block: Threads in a block, `(x, y)`.
        tile: The `(rows, cols)` of C that one block computes.
        shared: Bytes of dynamic shared memory.
        name: The entry, where the source has several, or a template's `name<64, 8>`.
        params: Values for the source's `#define` lines and template parameters.
        dtype: The type of A and B. By default, the one that the kernel takes.
        label: What tables and plots call it.
        bind: The meaning of parameters whose names do not say it, such as `{"p": "N"}`.
        rows_on: The axis of the grid that counts rows of C, "y" or "x".
        multiples: What M, K and N must be multiples of, for a kernel that has no edge guards.
        task: What it should compute, if not the product.
        layout: For each of A, B and C, "r" if it is row-major and "c" if column-major.
        grid: One to three sizes, or a function of the task's sizes, in place of a grid of tiles.
        precision: "tf32", "fp16" or "bf16", for a kernel that rounds on purpose.
        zeroed: Whether the launcher clears C, or a task's outputs.
        include: Folders to search for headers.
        card: The card whose limits it must fit, such as "T4".
        tensor_maps: The parameters that are TMA's tensor maps, such as `{"A": lk.TensorMap()}`.

    `block`, `tile` and `shared` may be functions of the parameters, which they take by name
    (`lambda BM, BN: (BM, BN)`) or as one dict (`lambda p: (p["BM"], p["BN"])`).
    """

    #: The course's own kernels are known to be right. Any other is simulated before a GPU runs it.
    trusted = False
    #: M, K and N must be multiples of these for the kernel's own code to run, and no fallback.
    multiples: Dims = (1, 1, 1)
    #: The exercise that it answers, if its cell says so.
    exercise: str | None = None

    def __init__(
        self,
        source: str | Path,
        block: Pair | Callable[..., Pair] = (16, 16),
        tile: Pair | Callable[..., Pair] = (16, 16),
        shared: int | Callable[..., int] = 0,
        *,
        name: str | None = None,
        params: Mapping[str, Any] | None = None,
        dtype: Any = None,
        label: str | None = None,
        bind: Mapping[str, Any] | None = None,
        rows_on: str = "y",
        multiples: int | Dims | None = None,
        task: Task | None = None,
        layout: str = "rrr",
        grid: Pair | str | Callable[..., Pair] | None = None,
        precision: str | None = None,
        zeroed: bool = False,
        include: Sequence[str | Path] | str | Path | Headers = (),
        card: str | Device | None = None,
        tensor_maps: Mapping[str, TensorMap] | None = None,
    ) -> None:
        self.tensor_maps = as_tensor_maps(tensor_maps)
        self.task, self.zeroed = as_task(task, layout), bool(zeroed)
        self.own_grid, self.asked_precision = grid, as_precision(precision)
        self.card = None if card is None else backends.card(card)
        if isinstance(grid, str):
            parse_formula(grid)
        if rows_on not in ("x", "y"):
            raise InputError(f'rows_on must be "x" or "y", not {rows_on!r}.')
        self.rows_on = rows_on
        if multiples is not None:
            self.multiples = as_multiples(multiples)
        for option, text in (("name", name), ("label", label)):
            if not isinstance(text, str | None):
                raise InputError(f"{option} must be a string, not {text!r}.")
        self._told = as_dict("bind", bind, '{"p": "N"}')
        self._asked_dtype = None if dtype is None else input_type(dtype, None)
        self._shape = (block, tile, shared)
        self._files = Source(source, include, name)
        self._entry = name
        self.source = self._files.text
        self._defaults = self._files.defaults
        self._configure(name, as_dict("params", params, '{"TILE": 4}'))
        self.name = label or self.program.entry
        _ = self.dtype  # Parameters that cannot be bound are an error here, not at the first call.
        if self.tensor_maps and isinstance(self.task, Product):
            with contextlib.suppress(CompileError, SetupError):
                self.multiples = multiples_for(
                    self.tensor_maps, self.types, self.layout, self.multiples
                )

    def _configure(self, entry: str | None, params: dict[str, Any]) -> None:
        self.params = {**self._defaults, **params}
        self.program = self._files.program(entry, self.params)
        for derived in ("binding", "dtype", "types", "is_plain"):
            vars(self).pop(derived, None)
        self.block, self.tile, self.shared = launch_shape(self._shape, self.params)

    def with_params(self: AnyKernel, **params: Any) -> AnyKernel:
        """The same kernel with other values for its `#define` lines."""
        unknown = sorted(params.keys() - self.params.keys())
        if unknown:
            known = ", ".join(self.params) or "none"
            raise InputError(f"{self.name} has no parameter {unknown[0]}. It has: {known}.")
        other = copy.copy(self)
        other._configure(self._entry, {**self.params, **params})
        if self.name == self.program.entry:  # A template's name holds its arguments.
            other.name = other.program.entry
        return other

    @cached_property
    def binding(self) -> Binding:
        """What each of the kernel's parameters is given. It compiles, to learn their types."""
        try:
            try:
                compiled = compile_simulated(self.program)
            except CompileError as error:
                if isinstance(error, CompileLimit) or not backends.has_gpu():
                    raise
                compiled = compile_program(self.program, backends.current().device.arch)
        except CompileError as error:
            raise self._files.explain(error, self._entry) from None
        names = self._files.kernel(self._entry).parameter_names
        types = as_pointers(self.tensor_maps, names, compiled.parameter_types)
        return self.task.bind(names, types, self._told)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type of A and B."""
        try:
            taken = self.binding.input_dtype
        except CompileLimit:
            raise
        except (CompileError, SetupError):  # It can still be shown. Whoever runs it is told.
            taken = None
        return input_type(self._asked_dtype, taken)

    @property
    def takes(self) -> np.dtype[Any]:
        """The type that a call converts A and B to."""
        return self.dtype

    @property
    def label(self) -> str:
        """The name, with the parameters that differ from the source's own."""
        changed = [f"{k}={v}" for k, v in self.params.items() if self._defaults.get(k) != v]
        return f"{self.name}({', '.join(changed)})" if changed else self.name

    @property
    def key(self) -> str:
        """Identifies the code and launch shape in recordings."""
        key = f"{self.program.digest} {self.block} {self.tile} {self.shared} {self.takes}"
        unusual = self._told or self.rows_on == "x"
        key = f"{key} {self.rows_on} {sorted(self._told.items())}" if unusual else key
        options = (self.layout, self.zeroed, self.asked_precision)
        if options != ("rrr", False, None) or self.own_grid is not None:
            key += f" {options} {self.grid(self.task.cases[0])}"
        return f"{key} {sorted(self.tensor_maps.items())}" if self.tensor_maps else key

    @property
    def layout(self) -> str:
        return self.task.layout if isinstance(self.task, Product) else "rrr"

    @property
    def notes(self) -> list[str]:
        """What a reader should know of how the source was read."""
        shapes_use_them = any(map(callable, (*self._shape, self.own_grid)))
        return self._files.notes({} if shapes_use_them else self.params)

    @property
    def lacks_headers(self) -> bool:
        """Whether it includes a file that was not found."""
        return self._files.lacks_headers

    @cached_property
    def types(self) -> dict[str, Parameter]:
        """The parameters by role, with A and B as a call takes them."""
        pairs = zip(self.binding.roles, self.binding.parameters, strict=True)
        types = {role: each for role, each in pairs if isinstance(role, str)}
        if isinstance(self.task, Product):
            types |= {role: replace(types[role], dtype=self.takes) for role in "AB"}
        return types

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is launched as the rungs are: dense rows, a grid of tiles, and a float C."""
        return (
            isinstance(self.task, Product)
            and (self.layout, self.own_grid, self.zeroed) == ("rrr", None, False)
            and not self.tensor_maps
            and self.types.keys() <= {*MATRICES, *SIZES}
            and self.dtype.kind == "f"
            and self.types["C"].dtype == np.float32
        )

    def but(self: AnyKernel, **attributes: Any) -> AnyKernel:
        """A copy with other attributes, such as `task` or `zeroed`."""
        other = copy.copy(self)
        is_rebound = type(attributes.get("task", self.task)) is not type(self.task)
        for derived in ("types", "is_plain", *("binding", "dtype") * is_rebound):
            vars(other).pop(derived, None)
        vars(other).update(attributes)
        return other

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def precision(self) -> str:
        """The error bound that results are held to, such as "fp32" or "fp16"."""
        own = precision_of(self.dtype)
        if own == "fp64" and any(
            x.is_pointer and x.dtype == np.float32 for x in self.types.values()
        ):
            own = "fp32"
        return self.asked_precision or own

    @property
    def square(self) -> bool:
        """Whether the kernel takes one size for M, K and N."""
        return self.binding.square

    @property
    def tensor_cores(self) -> bool:
        """Whether its own code multiplies on Tensor Cores."""
        return compile_simulated(self.program).uses("mma", "wgmma")

    @property
    def converts(self) -> bool:
        """Whether a call also converts its inputs, and guards against values that do not suit."""
        return False

    @public
    def grid(self, dims: Dims) -> tuple[int, ...]:
        if self.own_grid is not None:
            return grid_from(self.own_grid, self.params | by_name(self.task.sizes(dims)))
        if not self.task.multiplies:
            first = self.task.names[0]
            raise InputError(
                f"A tile gives a grid only where the sizes are M, K and N. Give {self.name} one, "
                f"such as grid=lambda {first}: {first} (in a cell, --grid {first})."
            )
        down, across = ceil_div(dims[0], self.tile[0]), ceil_div(dims[2], self.tile[1])
        return (across, down) if self.rows_on == "y" else (down, across)

    def for_card(self: AnyKernel, device: Device | str | None = None) -> AnyKernel:
        """The kernel with the tile that it has on that card. Only a rung's may differ by card."""
        return self

    def require_own_code(self) -> None:
        """Refuse a question about code, if the shape decides whose code runs."""

    def resolve(self, dims: Dims, device: Device | str | None = None) -> "Plan[Kernel]":
        """What a call of shape (M, K, N) would run, on `device` or else here."""
        device = backends.current().device if device is None else backends.card(device)
        return self.for_card(device)._plan(self.task.sizes(dims), device)

    def _plan(self, dims: Dims, device: Device) -> "Plan[Kernel]":
        self.check_shape(dims)
        return Plan(self, self.program, self.grid(dims))

    def check_shape(self, dims: Dims) -> None:
        """Refuse a shape that the kernel is known not to take."""
        if not self.task.multiplies:
            return
        if self.square and len(set(dims)) > 1:
            raise InputError(f"{self.name} takes one size, so M, K, N must be equal; got {dims}.")
        if any(map(operator.mod, dims, self.multiples)):
            raise InputError(
                f"{self.name} needs M, K, N to be multiples of {self.multiples}; got {dims}."
            )

    def resources(self, device: Device | str | None = None) -> Resources:
        """Registers, spills and static shared memory, on `device` or else on `lk.card()`."""
        self.require_own_code()
        device = backends.card(device)
        return compile_program(self.for_card(device).program, target(device)).resources

    def __call__(self, A: Any, B: Any, C: Any, M: int, K: int, N: int, stream: Any = None) -> Run:
        """Write `A · B` into C. Each is a matrix or a flat buffer, of `lk.xp` or of PyTorch."""
        return self.run_on(backends.current(), A, B, C, (M, K, N), stream)

    def run_on(
        self, backend: Backend, A: Any, B: Any, C: Any, dims: Dims, stream: Any = None
    ) -> Run:
        """As a call, on the given backend."""
        M, K, N = dims = check_dims(dims)
        with backend.on(stream_for(stream, A, B, C)):
            A = as_matrix(backend, "A", A, M, K)
            B = as_matrix(backend, "B", B, K, N)
            return self._run(backend, A, B, as_matrix(backend, "C", C, M, N), dims)

    def _run(self, backend: Backend, A: Any, B: Any, C: Any, dims: Dims) -> Run:
        """Multiply the backend's own matrices, whose shapes are right, on the current stream."""
        if not isinstance(self.task, Product):
            raise InputError(
                f"A call multiplies, and {self.name} has a task of its own. To run it on your own "
                "arrays, use lk.RawKernel."
            )
        if C.dtype.kind != "f" and self.precision != "integer":
            raise InputError(f"C must be a floating-point array, not {C.dtype}.")
        check_writable(C)
        if 0 in dims:
            C[...] = 0
            return Run(lambda: (self.name, None))
        if backend.name == "sim":
            check_product(dims)
        if not self.is_plain:
            return self._convert_and_start(backend, self.task.of(self.types, A, B), C)
        return call(self, backend, A, B, C, dims)

    def _convert_and_start(self, backend: Backend, problem: Problem, C: Any) -> Run:
        if problem.numbers["beta"]:  # D = A · B + C, where a call wants the product alone.
            addend = problem.inputs["C"]
            problem.inputs["C"] = replace(addend, start=np.zeros_like(addend.start))
        values = problem.values(backend.xp)
        run = self.start(backend, problem, values)
        ((name, result),) = problem.outputs.items()
        copy_into(C, decode(result.within(values[name]), result.dtype))
        return run

    def pose(self, sizes: tuple[Any, ...], style: str = "random") -> Problem:
        """Its task at these sizes."""
        return self.task.pose(self.types, sizes, style)

    def start(self, backend: Backend, problem: Problem, values: Mapping[str, Any]) -> Run:
        """Launch on a problem's values, which are already in the kernel's own types and layout."""
        sizes: Any = problem.sizes
        if self.is_plain:
            return self.run_on(backend, values["A"], values["B"], values["C"], sizes)
        self.check_shape(sizes)
        for name, each in problem.outputs.items() if self.zeroed else ():
            each.within(values[name])[...] = 0
        if min(grid := self.grid(sizes)) > 0:
            args = described(self.tensor_maps, backend, self.binding, values)
            backend.launch(self.program, grid, self.block, args, self.shared)
        return Run(lambda: (self.name, None))

    def _input_dtype(self, A: Any, B: Any) -> Any:
        return self.takes

    def _launch_all(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims) -> Outcome:
        return self.for_card(backend.device)._multiply(backend, A, B, C, dims)

    def _multiply(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims) -> Outcome:
        """Multiply dense, aligned, non-empty matrices. Rungs of several launches override this."""
        self._launch(backend, A, B, C, dims)
        return Outcome(self.name)

    def _launch(self, backend: Launcher, A: Any, B: Any, C: Any, dims: Dims, *extra: Any) -> None:
        """Launch the program, in slabs of rows where one grid cannot cover M."""
        M, K, N = dims
        self.check_shape(dims)
        slab = MAX_GRID_ROWS * self.tile[0]
        for top in range(0, M, slab):
            rows = min(slab, M - top)
            a, c = (A, C) if rows == M else (A[top : top + rows], C[top : top + rows])
            args = (*self.binding.arguments(a, B, c, (rows, K, N)), *extra)
            backend.launch(self.program, self.grid((rows, K, N)), self.block, args, self.shared)

    def __repr__(self) -> str:
        return f"<Kernel {self.label}: block {self.block}, tile {self.tile}>"
