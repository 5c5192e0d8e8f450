"""A benchmark's rows, on a GPU: each result is checked, then timed beside its baseline."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..dims import Dims, Shape, check_dims
from ..elements import FLOAT, Array, encode
from ..errors import Fault, InputError, KernelFault
from ..kernel import Kernel, Run
from ..problems.accuracy import Error, Reference
from ..problems.functions import call_by_name
from ..problems.problem import Problem
from ..problems.product import normal_matrices
from ..runtime import backend as backends
from ..runtime import cublas
from ..runtime.arrays import real_array
from ..verification import require_sound
from .progress import progress
from .results import Row
from .timing import time_call

Check = Callable[[str], Error]  # Given the precision of what ran
_WRONG_PEER = 0.05  # A library may round as it likes. Past this, it computes something else.


def random_operands(dims: Dims) -> tuple[Array, Array, Array]:
    """A and B from N(0,1), and an unwritten C, as `lk.xp` arrays. The same on every call."""
    M, K, N = dims = check_dims(dims)
    xp = backends.current().xp
    with backends.current().on(None):
        A, B, C = (xp.empty(shape, FLOAT) for shape in ((M, K), (K, N), (M, N)))
    for matrix, values in zip((A, B), normal_matrices(dims), strict=True):
        matrix[...] = xp.asarray(values)
    return A, B, C


def has_cublas_like(kernel: Kernel) -> bool:
    """Whether cuBLAS is its baseline. Otherwise its task's own is, or else a copy."""
    task = kernel.task
    return task.has_mainloop and not task.peer and kernel.precision in cublas.LABELS


def measure_rows(
    kernels: list[Kernel], precisions: list[str], dims: Shape, warmup: int, repeats: int
) -> list[Row]:
    """cuBLAS at each of `precisions`, and then the kernels."""
    for kernel in kernels:
        require_sound(kernel, dims)
    bench = _Bench(dims, warmup, repeats)
    for precision in precisions:
        bench.add_cublas(precision)
    for kernel in progress(kernels, "Timing"):
        bench.add_kernel(kernel)
    return bench.rows


class _Bench:
    """One run. Its products share their operands, and the float64 product of those."""

    def __init__(self, dims: Shape, warmup: int, repeats: int) -> None:
        self._dims, self._counts, self._gpu = dims, (warmup, repeats), backends.current()
        self._converted: dict[np.dtype, list[Array]] = {}
        self._peers: dict[object, str] = {}  # Each one's label
        self.rows: list[Row] = []

    @functools.cached_property
    def _operands(self) -> tuple[Array, Array, Array]:
        return random_operands(self._dims)

    @functools.cached_property
    def _reference(self) -> Reference:
        return Reference(*self._operands[:2])

    def _product(self, inputs: np.dtype, output: np.dtype) -> tuple[list[Array], Check]:
        A, B, C = self._operands
        if inputs not in self._converted:
            self._converted[inputs] = [encode(A, inputs), encode(B, inputs)]
        C = C.astype(output, copy=False)
        C.fill(np.nan)
        return [*self._converted[inputs], C], functools.partial(self._reference.error, C)

    def add_cublas(self, precision: str) -> None:
        (A, B, C), check = self._product(*cublas.TYPES[precision])
        call, label = functools.partial(cublas.gemm, A, B, C, precision), cublas.LABELS[precision]
        call()
        device, (M, K, N) = self._gpu.device, self._dims
        has_form = precision == "fp16" or (precision in ("tf32", "bf16") and device.has_tf32)
        row = _baseline_row(label, precision, has_form and device.has_tensor_cores, is_cublas=True)
        baseline = cublas.LABELS[cublas.like(precision, device)]
        self._time(
            replace(row, baseline=baseline, error=self._error(row, check)), call, 2 * M * K * N
        )

    def add_kernel(self, kernel: Kernel) -> None:
        dims, gpu, moved = self._dims, self._gpu, 0
        if kernel.is_plain:
            (A, B, C), check = self._product(kernel.dtype, FLOAT)
            call: Callable[[], Run] = functools.partial(kernel, A, B, C, *dims)
        else:
            problem = kernel.task.timed_problem(kernel.types, dims)
            arrays, moved = problem.arrays(gpu.xp), problem.bytes_moved
            call = functools.partial(kernel.start, gpu, problem, arrays)

            def check(precision: str) -> Error:
                expected = kernel.task.expected(kernel, problem, precision, gpu.xp)
                errors = (expected[name].error(x) for name, x in problem.results(arrays).items())
                return max(errors, key=lambda error: (not error.ok, error.frobenius))

        row = self._what_ran(kernel, call())
        row = replace(row, error=self._error(row, check))
        flops = kernel.task.flops(dims)
        if has_cublas_like(kernel):
            baseline = cublas.LABELS[cublas.like(row.precision, gpu.device)]
        elif kernel.task.peer:
            baseline = self._add_peer(kernel, problem, kernel.task.peer)
        else:  # cuBLAS has no row for integers, and those are no FLOPs.
            baseline, flops = self._add_copy(moved), 0 if row.precision == "integer" else flops
        self._time(replace(row, baseline=baseline), call, flops, moved)

    def _add_peer(self, kernel: Kernel, problem: Problem, peer: Callable[..., object]) -> str:
        """The task's own baseline, on the kernel's inputs. Gives its label."""
        which = (kernel.task, *(operand.dtype for operand in problem.operands.values()))
        if which in self._peers:
            return self._peers[which]
        name = getattr(peer, "__name__", "")
        label = name if name.isidentifier() else "baseline"
        if label in self._peers.values():
            label += f" {len(self._peers) + 1}"
        self._peers[which], xp = label, self._gpu.xp
        arrays = problem.arrays(xp)
        known = problem.numbers | {name: arrays[name] for name in problem.inputs}
        call = functools.partial(call_by_name, "The task's baseline", peer, known)
        results = _peers_results(call(), list(problem.outputs))
        expected = kernel.task.expected(kernel, problem, kernel.precision, xp)
        error = max(expected[name].error(x).frobenius for name, x in results.items())
        if not error < _WRONG_PEER:
            raise InputError(
                f"The task's baseline is not timed: its relative error is {error:.2g}."
            )
        row = replace(_baseline_row(label, "", False, is_cublas=False), error=error)
        self._time(row, call, kernel.task.flops(self._dims), problem.bytes_moved)
        return label

    def _what_ran(self, kernel: Kernel, run: Run) -> Row:
        planned = kernel.resolve(self._dims).kernel
        is_whole = kernel.converts or planned.converts or kernel.zeroed or kernel.later
        return Row(
            label=kernel.label,
            key=kernel.key,
            ran=run.ran if run.fallback or planned is kernel else planned.label,
            fallback=run.fallback,
            includes="end-to-end" if is_whole else "compute-only",
            precision=run.kernel.precision,
            tensor_cores=run.kernel.tensor_cores and self._gpu.device.has_tensor_cores,
            is_cublas=False,
            baseline="",
            **_UNTIMED,
        )

    def _add_copy(self, moved: int) -> str:
        """A copy that reads half of these bytes and writes the other half. Gives its label."""
        label, xp = f"copy, {moved / 1e6:.4g} MB moved", self._gpu.xp
        if all(row.label != label for row in self.rows):
            source = xp.ones(max(1, moved // 2), np.uint8)
            call = functools.partial(xp.copyto, xp.empty_like(source), source)
            self._time(_baseline_row(label, "bytes", False, is_cublas=False), call, moved=moved)
        return label

    def _error(self, row: Row, check: Check) -> float:
        error = check(row.precision)
        if not error.ok:
            message = f"{row.label} is not timed: its error is {error.worst:.3g} times the bound."
            raise KernelFault(Fault("wrong-result", None, message, dims=self._dims))
        return error.frobenius

    def _time(self, row: Row, call: Callable[[], object], flops: int = 0, moved: int = 0) -> None:
        timing = time_call(call, *self._counts)
        ms = timing.ms
        baseline_ms = next((other.ms for other in self.rows if other.key == row.baseline), ms)
        row = replace(row, ms=ms, spread=timing.spread, ratio=baseline_ms / ms)
        self.rows.append(
            replace(row, tflops=flops / ms / 1e9, gbps=0 if flops else moved / ms / 1e6)
        )


def _peers_results(given: object, names: list[str]) -> dict[str, Array]:
    results = {names[0]: given} if len(names) == 1 and hasattr(given, "shape") else given
    if not isinstance(results, Mapping) or results.keys() != set(names):
        raise InputError(f"The task's baseline must give dict({'=…, '.join(names)}=…).")
    return {name: np.atleast_1d(real_array(name, array)) for name, array in results.items()}


_UNTIMED: dict[str, Any] = dict.fromkeys(("ms", "spread", "tflops", "ratio", "error"), 0.0)


def _baseline_row(label: str, precision: str, tensor_cores: bool, is_cublas: bool) -> Row:
    facts = (None, "compute-only", precision, tensor_cores, is_cublas)
    return Row(label, label, *facts, key=label, baseline=label, **_UNTIMED)
