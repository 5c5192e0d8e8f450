"""Compile CUDA C++ with NVRTC, which needs no GPU.

CuPy could compile for us, but it flushes denormals to zero and its cache misses edited headers.
"""

import functools
import os
import re
import sys
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from .. import workers
from ..device import MAX_STATIC_SHARED, Device
from ..errors import CompileError, CompileLimit, SetupError, quote
from . import cache, signature
from .program import Compiled, Program
from .scan import Scan, pasted_character

SIMULATED_ARCH = "compute_80"  # One target everywhere, so that counts agree between machines.
TIME_LIMIT = 30  # Seconds for PTX, unless LADDERKIT_COMPILE_SECONDS says otherwise.
MEMORY_LIMIT = 4 * 2**30  # Bytes of address space, on Linux
ASSEMBLY_FACTOR = 4  # A cubin gets this many times as long, as does a library such as CuTe.

_CACHE_FORMAT = 2  # Raise it when compile_afresh changes its options.
_ERROR = re.compile(r"^(.*?)\((\d+)\): (?:catastrophic )?error[^:]*: (.*)$", re.MULTILINE)
_OUT_OF_MEMORY = 1  # NVRTC's status


@functools.cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except Exception as error:  # The loader's errors have no common base.
        raise SetupError(
            f"The CUDA compiler (NVRTC) is not available: {error}. Run `ladderkit doctor`."
        ) from error
    return nvrtc


def version() -> tuple[int, int]:
    """NVRTC's major and minor version."""
    return tuple(_nvrtc().nvrtcVersion()[1:])


def architectures() -> list[int]:
    """The targets that this NVRTC knows, such as 75 for sm_75."""
    return list(_nvrtc().nvrtcGetSupportedArchs()[1])


def target(device: Device) -> str:
    """The GPU's architecture; or the oldest that this NVRTC knows, if it has dropped that."""
    oldest = min(architectures())
    return device.arch if device.capability >= divmod(oldest, 10) else f"sm_{oldest}"


@functools.cache
def include_folders() -> tuple[str, ...]:
    """The folders of CUDA's own headers."""
    from cuda.pathfinder import find_nvidia_header_directory

    found = (find_nvidia_header_directory(part) for part in ("cudart", "cccl", "nvcc"))
    folders = [folder for folder in found if folder]
    if not any(Path(folder, "crt/mma.h").is_file() for folder in folders):  # As beside CUDA 12.8
        folders += [
            str(Path(str(file.locate())).parents[1])
            for package in metadata.distributions(name="nvidia-cuda-crt")
            for file in package.files or ()
            if file.match("crt/mma.h")
        ]
    return tuple(dict.fromkeys(folders))


@functools.cache
def _pool(memory_limit: int) -> workers.Pool:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = str(load_nvidia_dynamic_lib("nvrtc").abs_path)
    script = Path(__file__).with_name("worker.py")
    # NVRTC loads a second library, which lies beside it, by its bare name.
    search = "PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH"
    folders = os.pathsep.join(filter(None, [os.environ.get(search), os.path.dirname(library)]))
    command = [sys.executable, "-I", "-S", str(script), library, str(memory_limit)]
    return workers.Pool(command, {search: folders})


@functools.lru_cache(maxsize=512)
def compile_program(program: Program, arch: str = SIMULATED_ARCH) -> Compiled:
    """Compile for `arch`, such as `compute_80` or `sm_90a`. Results are kept on disk."""
    if tuned := [option for target, option in program.tuning if target == arch]:
        program = replace(program, options=(*program.options, *tuned))
    if _reads_other_files(program):
        return compile_afresh(program, arch)
    key = (_CACHE_FORMAT, version(), signature.HEADER, arch, program)
    if not (compiled := cache.load(key)):
        cache.save(key, compiled := compile_afresh(program, arch))
    return compiled


def _reads_other_files(program: Program) -> bool:
    """Whether the result may depend on a header that the cache's key does not cover."""
    headers = dict(program.headers)
    lines = (line for text in (program.text, *headers.values()) for line in Scan(text).directives)
    quoted = {line.header for line in lines if line.header and line.rest[0] == '"'}
    searches = any(option.startswith(("-I", "--include-path")) for option in program.options)
    return searches or not quoted <= headers.keys()


def _time_limit(is_slow: bool) -> int:
    asked = os.environ.get("LADDERKIT_COMPILE_SECONDS", "").strip() or str(TIME_LIMIT)
    if not re.fullmatch(r"[1-9][0-9]{0,8}", asked):
        raise SetupError(f"LADDERKIT_COMPILE_SECONDS must be a whole number, not {asked!r}.")
    return int(asked) * (ASSEMBLY_FACTOR if is_slow else 1)


def _search_path(program: Program) -> tuple[str, list[str]]:
    """The folder to compile in, and the way from there to each folder of CUDA's headers.

    On Windows NVRTC opens no path with letters outside ASCII, such as many a user's name.
    """
    start, folders = os.getcwd(), list(include_folders())
    awkward = [folder for folder in folders if not folder.isascii()]
    if awkward and not _reads_other_files(program):  # Those are sought from the reader's folder.
        start = awkward[0]
    near = [folder for folder in awkward if Path(folder).anchor == Path(start).anchor]
    return start, [os.path.relpath(path, start) if path in near else path for path in folders]


def compile_afresh(program: Program, arch: str) -> Compiled:
    """Compile, whatever the caches hold."""
    to_cubin = arch.startswith("sm_")
    # A compilation from NVRTC's own cache has no resource report.
    options = ["--no-cache"] if version() >= (12, 9) else []
    options += [f"-arch={arch}", f"--pre-include={signature.HEADER_NAME}"]
    options += [] if "-G" in program.options else ["-lineinfo"]
    start, folders = _search_path(program)
    options += [f"-I{folder}" for folder in (*dict(program.libraries), *folders)]
    if not any("std=" in option for option in program.options):
        options.append("-std=c++17")
    if to_cubin:
        options.append("--ptxas-options=-v")
    probes = not any(option.endswith("c++03") for option in program.options)
    request = (
        start,
        program.text,
        program.filename,
        {**dict(program.headers), signature.HEADER_NAME: signature.HEADER if probes else ""},
        [*options, *program.options],
        [program.entry, *([signature.probe(program.entry)] if probes else [])],
        "CUBIN" if to_cubin else "PTX",
    )
    seconds = _time_limit(to_cubin or bool(program.libraries))
    suspect = "Does a macro, template or unrolled loop run away?"
    try:
        # NVRTC does not free all that a failed compilation took, so its worker goes.
        reply = _pool(MEMORY_LIMIT).ask(request, seconds, may_stay=lambda reply: not reply[0])
    except TimeoutError:
        raise CompileLimit(
            f"{program.filename} did not compile within the limit of {seconds} s. {suspect} If "
            "not, raise LADDERKIT_COMPILE_SECONDS."
        ) from None
    status, log, code, names = reply or (_OUT_OF_MEMORY, "", b"", [])
    if status == _OUT_OF_MEMORY or re.search("error.*(out of memory|memory allocation)", log, re.I):
        raise CompileLimit(
            f"The compiler stopped on {program.filename}: it crashed, or passed the limit of "
            f"{MEMORY_LIMIT / 2**30:g} GiB of memory. {suspect}"
        )
    if status:
        raise _explain(program, log)
    return Compiled(code, names[0], log, *names[1:])


def _explain(program: Program, log: str) -> CompileError:
    """Turn the compiler's log into its first error, beside the line that caused it."""
    first = _ERROR.search(log)
    if not first:
        sizes = [int(x, 16) for x in re.findall(r"too much shared data \(0x(\w+) bytes", log)]
        sizes += map(int, re.findall(r"(\d+) bytes smem", log))  # Some assemblers say no more.
        if (used := max(sizes, default=0)) > (limit := MAX_STATIC_SHARED):
            return CompileError(
                f"{program.filename} declares {used:,} bytes of shared memory; the limit for "
                f"__shared__ arrays is {limit:,}. Use a smaller tile, or dynamic shared memory."
            )
        return CompileError(f"{program.filename} does not compile: {log.strip()}")

    filename, line, reason = first[1], int(first[2]), first[3]
    if filename == "__nv_name_map":
        return CompileError(f"{program.filename} has no kernel `{program.entry}`: {reason}")
    text = {**dict(program.headers), program.filename: program.text}.get(filename, "")
    quoted = f"\n{quote(text, line)}" if any(text.split("\n")[line - 1 : line]) else ""
    if pasted := pasted_character(text, line):
        quoted += f"\n{pasted}"
    return CompileError(
        f"{Path(filename).name}, line {line}: {reason}{quoted}",
        line if filename == program.filename else None,
    )
