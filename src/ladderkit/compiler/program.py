"""What the compiler is given, and what it gives back."""

import functools
import hashlib
import re
from dataclasses import dataclass, field

import ptxsim

from ..device import Device
from ..errors import LaunchError, SetupError
from .scan import without_comments
from .signature import ParameterType, read_types


@dataclass(frozen=True)
class Program:
    """All that the compiler is given. Equal programs share one compilation."""

    text: str
    entry: str  # A kernel's name as C++ spells it, such as `gemm<64, 8>`.
    filename: str = "kernel.cu"
    options: tuple[str, ...] = ()
    headers: tuple[tuple[str, str], ...] = ()  # (name as included, text)
    libraries: tuple[tuple[str, str], ...] = ()  # (folder, a hash of the headers read from it)
    # Whose `#if __CUDA_ARCH__` branches the simulator takes, if that is settled. The disk cache
    # goes by the repr, and the compiler never sees this.
    card: Device | None = field(default=None, repr=False)
    # (architecture, option): `compile_program` adds the option for that target alone.
    tuning: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    @functools.cached_property
    def code(self) -> str:
        """Its text and its headers', without comments."""
        return "\n".join(map(without_comments, [self.text, *dict(self.headers).values()]))

    @functools.cached_property
    def digest(self) -> str:
        """A hash that comments and layout do not change. It finds recordings, and is lossy."""
        sources = [self.text, *(text for _, text in self.headers)]
        code = ["".join(without_comments(text).split()) for text in sources]
        return hashlib.sha256(repr((code, self.entry, self.options)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Resources:
    """What a compiled kernel takes: registers and spills a thread; the rest, a block."""

    registers: int
    spill_bytes: int
    static_shared: int
    barriers: int = 1


@dataclass(frozen=True)
class Compiled:
    """PTX (for a `compute_` target) or a cubin (for an `sm_` one), and the entry's name in it."""

    code: bytes
    symbol: str
    log: str
    probe: str = ""  # A mangled name that spells the entry's parameter types.

    @property
    def parameter_types(self) -> tuple[ParameterType, ...]:
        return read_types(self.probe)

    @functools.cached_property
    def ptx(self) -> str:
        return self.code.decode(errors="replace")

    def uses(self, *parts: str, anywhere: bool = False) -> bool:
        """Whether an instruction of the entry has one of `parts`, such as "f16" or "cp.async".

        `anywhere` takes in the other kernels of the file.
        """
        return ptxsim.load(self.ptx).uses(*parts, kernel=None if anywhere else self.symbol)

    @property
    def resources(self) -> Resources:
        """ptxas's report on the entry. Only a cubin has one."""
        report = self.log.partition(f"Compiling entry function '{self.symbol}'")[2]
        report = report.partition("Compiling entry function")[0]

        def figure(pattern: str, unsaid: int = 0) -> int:
            found = re.search(pattern, report)
            return int(found[1]) if found else unsaid

        registers = figure(r"Used (\d+) registers")
        if not registers:
            raise SetupError(f"The compiler gave no resource report for {self.symbol}.")
        return Resources(
            registers,
            figure(r"(\d+) bytes spill stores"),
            figure(r"(\d+) bytes smem"),
            figure(r"used (\d+) barriers", 1),
        )


def check_shared(program: Program, needed: int, device: Device) -> None:
    """Refuse a block that needs more shared memory than the device gives one."""
    if needed > device.shared_per_block:
        raise LaunchError(
            f"{program.entry} needs {needed:,} bytes of shared memory a block; the limit on "
            f"{device.name} is {device.shared_per_block:,}. Use a smaller tile or fewer stages."
        )
