"""The driver, GPU and CuPy of this machine, and which CUDA suits them.

Standard library only: tools/install.py reads this file before anything is installed.
"""

import ctypes
import re
import shutil
import sys
from importlib import metadata
from typing import NamedTuple

OLDEST_CARD_OF_CUDA_13 = (7, 5)
NEWEST_PYTHON = (3, 14)  # That the CuPy of pyproject.toml is built for
NO_CARD = (100, 34)  # What a driver answers where it finds no GPU, or is only a stub.

_CUPY = re.compile(r"cupy(-cuda\d+x?|-rocm[-\d]*)?|amd-cupy")
_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


class Driver(NamedTuple):
    """An NVIDIA driver, and its first GPU if it finds one."""

    cuda: tuple[int, int]  # The newest CUDA that it runs.
    status: int = 0  # What it answered when started; 0 is success.
    card: str = ""
    capability: tuple[int, int] = (0, 0)


def read_driver() -> Driver | None:
    """Ask the driver itself, which works where CuPy is missing or broken."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version, card, major, minor = (ctypes.c_int() for _ in range(4))
    library.cuDriverGetVersion(ctypes.byref(version))
    cuda = (version.value // 1000, version.value % 1000 // 10)
    status = library.cuInit(0) or library.cuDeviceGet(ctypes.byref(card), 0)
    if status:
        return Driver(cuda, status)
    name = ctypes.create_string_buffer(256)
    library.cuDeviceGetName(name, len(name), card)
    for value, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
        library.cuDeviceGetAttribute(ctypes.byref(value), attribute, card)
    return Driver(cuda, 0, name.value.decode(), (major.value, minor.value))


def suitable_cuda(driver: Driver | None) -> int | None:
    """13 or 12; None without a GPU, or with a driver too old for both."""
    if driver is None or not driver.card or driver.cuda[0] < 12:
        return None
    return 13 if driver.cuda[0] >= 13 and driver.capability >= OLDEST_CARD_OF_CUDA_13 else 12


def lacks_cupy(python: tuple[int, ...]) -> str | None:
    """If the course's CuPy is not built for that Python, what to do about it."""
    if python <= NEWEST_PYTHON:
        return None
    newest, own = ("{}.{}".format(*version) for version in (NEWEST_PYTHON, python))
    return (
        f"The CuPy that the course runs on has no build for Python {own}. To use your GPU, delete "
        f".venv and run `python{newest} tools/install.py` (on Windows, `py -{newest}`), or use any "
        "Python from 3.10 to that. To use the simulator, set LADDERKIT_BACKEND=sim."
    )


def installed_cupys() -> list[str]:
    """The CuPy packages of this environment. They share one folder, so two break each other."""
    names = (package.metadata["Name"] or "" for package in metadata.distributions())
    return sorted(filter(_CUPY.fullmatch, {name.lower().replace("_", "-") for name in names}))


def find_ncu() -> str | None:
    return shutil.which("ncu") or shutil.which("ncu", path="/usr/local/cuda/bin")
