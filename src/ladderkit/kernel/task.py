"""`Task`: what a kernel should compute."""

import contextlib
import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ptxsim import MAX_ARRAY_BYTES

from ..compiler.signature import ParameterType
from ..dims import Dims, Sizes, by_name, check_dims
from ..errors import InputError, TooLarge, spell_sizes
from .binding import Binding, bind_by_name
from .elements import encode, precision_of
from .problem import Operand, Problem

Types = Mapping[str, Any]  # For each name that the kernel takes, its `Parameter`


class Task:
    """What a kernel should compute, where that is not the plain product.

    Args:
        cases: The sizes that `verify` tries, such as `[dict(rows=5, cols=333)]`.
        inputs: Gives a dict of arrays and numbers. It may take `rng`, a NumPy generator, and sizes.
        outputs: Gives a dict of the right results. It may take sizes, and inputs as float64 copies.
        tolerance: The error allowed in an element, as a fraction of its size plus its array's root
            mean square. By default 2e-5 for float; see "Your own kernels" for other types.

    Sizes, inputs and outputs go to the kernel's parameters of the same names.
    """

    def __init__(
        self,
        cases: Iterable[Mapping[str, Any]],
        inputs: Callable[..., Mapping[str, Any]],
        outputs: Callable[..., Mapping[str, Any]],
        tolerance: float | None = None,
    ) -> None:
        listed = list(cases) if isinstance(cases, Iterable) else []
        if not listed or not all(isinstance(case, Mapping) and case for case in listed):
            raise InputError(f"cases must be a list such as [dict(n=1), dict(n=9)], not {cases!r}.")
        for name, function in (("inputs", inputs), ("outputs", outputs)):
            if not callable(function):
                raise InputError(f"{name} must be a function that gives a dict of arrays.")
        if not (
            tolerance is None or isinstance(tolerance, numbers.Real) and 0 <= float(tolerance) < 1
        ):
            raise InputError(f"tolerance must be a number from 0 to under 1, not {tolerance!r}.")
        self.names = tuple("MKN" if listed[0].keys() == set("MKN") else listed[0])
        self.cases = [self.sizes(case) for case in listed]
        self.inputs, self.outputs, self.tolerance = inputs, outputs, tolerance

    @property
    def multiplies(self) -> bool:
        """Whether its sizes are M, K and N, so that tiles of C and cuBLAS have a meaning."""
        return self.names == tuple("MKN")

    def sizes(self, given: Any, default: Dims | None = None) -> Any:
        """A dict of sizes as a tuple. A caller's `default` (M, K, N) becomes the largest case."""
        if self.multiplies:
            return check_dims(given, smallest=1)
        if default and given is default:
            return max(self.cases, key=math.prod)
        if isinstance(given, Sizes):
            given = by_name(given)
        if not isinstance(given, Mapping) or given.keys() != set(self.names):
            example = ", ".join(f"{name}=…" for name in self.names)
            raise InputError(f"This task's sizes are dict({example}), not {given!r}.")
        for name, size in given.items():
            if not isinstance(size, numbers.Real) or not 0 <= float(size) < math.inf:
                raise InputError(f"The size {name} must be a number of 0 or more, not {size!r}.")
        return Sizes.of({name: np.array(given[name]).item() for name in self.names})

    def bind(
        self, names: Sequence[str], types: Sequence[ParameterType], told: Mapping[str, Any]
    ) -> Binding:
        return bind_by_name(names, types, told)

    def check_simulated(self, sizes: tuple[Any, ...]) -> None:
        """Refuse arrays too large to simulate, without making them: that might fill the memory."""
        if math.prod(max(1, size) for size in sizes) * 16 <= MAX_ARRAY_BYTES:
            return
        for power in range(6, int(max(sizes)).bit_length() + 1):
            clipped = {name: min(size, 2**power) for name, size in by_name(sizes).items()}
            with contextlib.suppress(InputError):  # It may not take the smaller sizes.
                given = self._make_inputs(clipped)
                _check_bytes(sizes, given)
                _check_bytes(sizes, given | self.answer(clipped | given))

    def pose(self, types: Types, sizes: tuple[Any, ...], style: str = "random") -> Problem:
        """The problem for a kernel that takes `types`. It is the same on every call."""
        given = self._make_inputs(by_name(sizes))
        scalars, inputs = by_name(sizes), {}
        for name, value in given.items():
            if name in types and types[name].is_pointer:
                inputs[name] = _operand(name, value, types[name].dtype)
            elif value.ndim:
                raise _misfit(f"takes no pointer `{name}`, which is an input of the task", types)
            else:
                scalars[name] = value.item()
        seen = {name: each.values.reshape(given[name].shape) for name, each in inputs.items()}
        answers = self.answer(scalars | seen)
        outputs = {}
        for name, answer in answers.items():
            if name not in types or not types[name].is_pointer or types[name].is_const:
                raise _misfit(f"cannot write `{name}`, which is an output of the task", types)
            if name in inputs and inputs[name].start.shape != answer.shape:
                raise InputError(f"`{name}` is an input and an output, of different shapes.")
            if np.isnan(answer).any():  # An element that was never written would then be right.
                raise InputError(f"With {spell_sizes(sizes)}, the task's own `{name}` holds NaN.")
            dtype = types[name].dtype or np.dtype(np.float32)
            outputs[name] = inputs.get(name) or Operand.unwritten(answer.shape, dtype)
        for name, each in types.items():
            if name not in (inputs | outputs if each.is_pointer else scalars):
                raise InputError(
                    f"The task has no {'array' if each.is_pointer else 'number'} `{name}` for the "
                    f"kernel. It has: {', '.join(scalars | inputs | outputs)}. Rename one, or use "
                    f'bind={{"{each.name}": …}}.'
                )
        return Problem(sizes, scalars, inputs, outputs, answers, scalars | seen)

    def answer(self, known: Mapping[str, Any]) -> dict[str, Any]:
        """The right outputs, given the sizes and inputs."""
        answers = _call("outputs", self.outputs, {k: _copy(v) for k, v in known.items()})
        if not answers or not all(each.size for each in answers.values()):
            raise InputError("The task's outputs are empty, so there is nothing to check.")
        return {name: np.atleast_1d(each) for name, each in answers.items()}

    def _make_inputs(self, sizes: Mapping[str, Any]) -> dict[str, Any]:
        return _call("inputs", self.inputs, {**sizes, "rng": np.random.default_rng(0)})

    def __repr__(self) -> str:
        return f"<Task of {', '.join(self.names)}: {len(self.cases)} cases>"


def _copy(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return value.astype(np.float64 if value.dtype.kind == "f" else np.int64)


def _call(role: str, function: Callable[..., Any], known: Mapping[str, Any]) -> dict[str, Any]:
    """Call one of a task's functions, and give its result as NumPy arrays."""
    result = call_by_name(f"The task's {role}", function, known)
    if not isinstance(result, Mapping):
        raise InputError(
            f"The task's {role} must give a dict, such as dict(x=…), not {type(result).__name__}."
        )
    for name, value in result.items():
        if hasattr(value, "__cuda_array_interface__") or np.asarray(value).dtype.kind not in "biuf":
            raise InputError(
                f"`{name}` of the task's {role} must be a NumPy array of real numbers."
            )
    return {name: np.asarray(value) for name, value in result.items()}


def call_by_name(what: str, function: Callable[..., Any], known: Mapping[str, Any]) -> Any:
    """Call a reader's function with those of `known` that it names."""
    wanted = inspect.signature(function).parameters.values()
    for each in wanted:
        is_variadic = each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        if not is_variadic and each.default is each.empty and each.name not in known:
            raise InputError(f"{what} takes `{each.name}`, but there are only {', '.join(known)}.")
    if all(each.kind is not each.VAR_KEYWORD for each in wanted):
        known = {each.name: known[each.name] for each in wanted if each.name in known}
    try:
        return function(**known)
    except MemoryError as error:
        raise TooLarge(f"{what} ran out of memory: {error}") from error
    except Exception as error:
        raise InputError(f"{what} raised {type(error).__name__}: {error}") from error


def _operand(name: str, value: Any, dtype: np.dtype[Any] | None) -> Operand:
    dtype = dtype or value.dtype
    stored = encode(np.atleast_1d(value), dtype)
    if precision_of(dtype) == "integer" and (stored != value).any():
        raise InputError(f"`{name}` points to {dtype}, which cannot hold the task's {name}.")
    return Operand(stored, dtype)


def _check_bytes(sizes: tuple[Any, ...], arrays: Mapping[str, Any]) -> None:
    if sum(each.size * min(each.itemsize, 4) for each in arrays.values()) > MAX_ARRAY_BYTES:
        raise TooLarge(
            f"With {spell_sizes(sizes)}, the task's arrays are too large for the simulator, which "
            f"takes {MAX_ARRAY_BYTES // 2**20} MiB."
        )


def _misfit(what: str, types: Types) -> InputError:
    return InputError(f"The kernel {what}. Its parameters are: {', '.join(types)}.")
