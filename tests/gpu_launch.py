"""Launch a cubin on the GPU with ptxsim's arguments.

It runs in a process of its own, since a kernel's fault would spoil the context of every later test.
"""

import ctypes
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import ptxsim

TMA_TYPES = {"int8": "UINT8", "int16": "UINT16"}


def arrays_of(args):
    held = (arg.matrix if isinstance(arg, ptxsim.TensorMap) else arg for arg in args)
    return [array for array in held if isinstance(array, np.ndarray)]


def encode(tensor_map, address):
    from cuda.bindings import driver

    array, swizzle = tensor_map.matrix, f"{tensor_map.swizzle}B" if tensor_map.swizzle else "NONE"
    kind = TMA_TYPES.get(array.dtype.name, array.dtype.name.upper())
    strides = array.strides[-2::-1] or (16,)  # With one dimension, none is read.
    status, description = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}"),
        array.ndim,
        address,
        [driver.cuuint64_t(size) for size in array.shape[::-1]],
        [driver.cuuint64_t(stride) for stride in strides],
        [driver.cuuint32_t(size) for size in tensor_map.box[::-1]],
        [driver.cuuint32_t(1)] * array.ndim,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    assert status == driver.CUresult.CUDA_SUCCESS, status.name
    return np.frombuffer(ctypes.string_at(description.getPtr(), 128), np.uint8).copy()


def run(cubin, kernel, grid, block, args):
    import cupy

    copies, values = [], []
    for arg in args:
        if isinstance(arg, np.generic):
            values.append(np.array([arg]))
            continue
        (array,) = arrays_of([arg])
        copies.append(cupy.asarray(array.ravel().view(np.uint8)))
        address = int(copies[-1].data.ptr)
        is_map = isinstance(arg, ptxsim.TensorMap)
        values.append(encode(arg, address) if is_map else np.array([address], np.uint64))
    table = np.array([value.ctypes.data for value in values], np.uint64)
    module = cupy.RawModule(path=cubin)
    function = module.get_function(kernel)
    function.compile()
    shape = (grid, 1, 1, block, 1, 1)
    cupy.cuda.driver.launchKernel(function.kernel.ptr, *shape, 0, 0, table.ctypes.data, 0)
    cupy.cuda.runtime.deviceSynchronize()
    return [cupy.asnumpy(copy) for copy in copies]


@functools.cache
def worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def launch(cubin, kernel, grid, block, args):
    """`cubin` is a file's path. The arrays are changed in place."""
    try:
        results = worker().submit(run, str(cubin), kernel, grid, block, args).result()
    except Exception:
        worker().shutdown()
        worker.cache_clear()
        raise
    for array, result in zip(arrays_of(args), results, strict=True):
        array.ravel().view(np.uint8)[:] = result
