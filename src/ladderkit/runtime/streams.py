"""CUDA streams, whoever made them, as CuPy's objects."""

import functools
from typing import Any, NamedTuple

from ..errors import InputError
from . import tensors

Stream = Any  # CuPy may be absent.


class _Foreign(NamedTuple):
    """CUDA's stream protocol, which PyTorch's own streams have only lately."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@functools.lru_cache(maxsize=256)
def external_stream(handle: int) -> Stream:
    """Another library's stream. Its owner keeps it alive."""
    import cupy

    return cupy.cuda.Stream.from_external(_Foreign(handle))


def check_stream(stream: object) -> None:
    if not hasattr(stream, "launch_host_func") and tensors.stream_handle(stream) is None:
        text = f"stream must be a cupy.cuda.Stream, or PyTorch's, not {type(stream).__name__}."
        if hasattr(stream, "shape"):
            text += " To have lk.sgemm write into an array, pass it as out=."
        raise InputError(text)


def as_cupy_stream(stream: object) -> Stream:
    check_stream(stream)
    handle = tensors.stream_handle(stream)
    return stream if handle is None else external_stream(handle)


def is_capturing(stream: Stream) -> bool:
    """Whether its work goes into a CUDA graph. The default stream's never does."""
    return bool(stream.ptr and stream.is_capturing())
