"""How fast? Whatever needs the hardware is measured on a GPU, or else replayed."""

from .benchmark import benchmark
from .progress import progress
from .results import Benchmark, Row
from .rows import random_operands
from .shapes import ALL_SHAPES, SUITE

__all__ = ["ALL_SHAPES", "SUITE", "Benchmark", "Row", "benchmark", "progress", "random_operands"]
