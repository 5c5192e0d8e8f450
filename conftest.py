"""What the tests and the chapters (run by nbval) have in common."""

import contextlib
import gc
import os

import nbval.kernel
import pytest

from ladderkit import LadderError
from ladderkit.runtime.backend import has_gpu, named_card
from ptxsim.execution.code import load_code
from ptxsim.ptx.parser import parse

GPU_BYTES_EACH = 4 * 2**30  # A CUDA context, and the largest product of a test or chapter

start_once = nbval.kernel.start_new_kernel


def start_kernel(**options):
    """Beside other kernels, a new one now and then never answers. No cell has run by then."""
    try:
        return start_once(**options)
    except RuntimeError:
        return start_once(**options)


def pytest_configure():
    # Decoded kernels are millions of objects, and each full collection walks them all.
    gc.set_threshold(10_000, 10, 50)
    nbval.kernel.start_new_kernel = start_kernel
    try:
        has_gpu()
        named_card()
    except LadderError as error:  # One clear line, before any worker starts.
        raise pytest.UsageError(str(error)) from error


def pytest_collection_finish():
    gc.freeze()  # Nor need they walk the modules, which stay.


def pytest_sessionfinish():
    # pytest ends with five full collections, which would walk every cached kernel.
    load_code.cache_clear()
    parse.cache_clear()


def pytest_xdist_auto_num_workers():
    """With a GPU, only as many workers as its memory holds."""
    with contextlib.suppress(LadderError):  # pytest_configure reports it.
        if has_gpu():
            import cupy

            memory = cupy.cuda.runtime.getDeviceProperties(0)["totalGlobalMem"]
            return max(1, min(os.cpu_count() or 1, memory // GPU_BYTES_EACH))
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # `--dist loadgroup` deals tests out one by one, but a chapter's cells share a kernel.
    for item in items:
        if item.path.suffix == ".ipynb":
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
