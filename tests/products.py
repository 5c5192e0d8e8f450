"""Helpers for tests that multiply: on the GPU where there is one, else in the simulator."""

import numpy as np

import ladderkit as lk
from ladderkit.plan import Buffer, Plan
from ladderkit.problems.accuracy import Reference
from ladderkit.runtime import backend


def normal(dims, seed=0):
    M, K, N = dims
    rng = np.random.default_rng(seed)
    return rng.standard_normal((M, K), np.float32), rng.standard_normal((K, N), np.float32)


def host(array):
    return backend.current().to_host(array)


def multiply(kernel, a, b):
    """C as an lk.xp array, which starts as NaN, and the Run."""
    c = lk.xp.full((a.shape[0], b.shape[1]), np.nan, np.float32)
    run = kernel(lk.xp.asarray(a), lk.xp.asarray(b), c, *a.shape, b.shape[1])
    return c, run


def assert_right(c, a, b, precision="fp32"):
    error = Reference(lk.xp.asarray(a), lk.xp.asarray(b)).error(lk.xp.asarray(c), precision)
    assert error.ok, error
    return error


def precision_of(run):
    return lk.rung(run.ran).precision


def launch(where, program, threads, arrays):
    """Run one block on a backend's arrays."""
    plan, named = Plan(None, where.device), {f"array {n}": array for n, array in enumerate(arrays)}
    plan.launch(program, (1,), (threads,), [*map(Buffer, named)])
    where.run(plan, named, {})
