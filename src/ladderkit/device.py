"""Facts about a GPU: its limits, and its ceilings."""

from dataclasses import dataclass, replace
from typing import Any

MAX_BLOCK_THREADS = 1024
MAX_STATIC_SHARED = 48 * 1024


@dataclass(frozen=True)
class Device:
    """One GPU. Sizes are in bytes; an SM is one of its multiprocessors."""

    name: str
    capability: tuple[int, int]
    sms: int
    shared_per_block: int
    shared_per_sm: int
    reserved_shared: int  # What the driver keeps of each block's shared memory.
    registers_per_sm: int
    threads_per_sm: int
    blocks_per_sm: int
    l2_bytes: int
    clock_hz: float
    bytes_per_second: float

    @property
    def arch(self) -> str:
        """The compiler's target. Hopper's own instructions need the `a`."""
        return "sm_{}{}".format(*self.capability) + ("a" if self.is_hopper else "")

    @property
    def is_hopper(self) -> bool:
        return self.capability == (9, 0)

    @property
    def has_tensor_cores(self) -> bool:
        # The GTX 16 and T-series GPUs share sm_75 with the T4, but only emulate its Tensor Cores.
        emulated = ("GTX 16", " MX4", " MX5", " T400", " T5", " T600", " T1000", " T1200", " T2000")
        return self.capability >= (7, 0) and not any(part in self.name for part in emulated)

    @property
    def has_tf32(self) -> bool:
        """Whether its Tensor Cores take TF32, and with it bfloat16."""
        return self.capability >= (8, 0)

    @property
    def peak_tflops(self) -> float:
        """The FP32 ceiling: every lane finishes one FMA, which is two FLOPs, in every cycle."""
        lanes = 64 if self.capability in {(6, 0), (7, 0), (7, 2), (7, 5), (8, 0)} else 128
        return 2 * lanes * self.sms * self.clock_hz / 1e12

    @property
    def flops_per_byte(self) -> float:
        """The roofline's corner: what a kernel must get from each byte to reach the FP32 peak."""
        return self.peak_tflops * 1e12 / self.bytes_per_second

    @property
    def wavefronts_per_second(self) -> float:
        """Shared memory's ceiling. An SM serves 128 bytes a cycle, but Turing's only 64."""
        return self.sms * self.clock_hz / (2 if self.capability == (7, 5) else 1)


def read_device(device: Any) -> Device:
    """Ask the driver about a `cupy.cuda.Device`."""
    from cupy.cuda import runtime

    facts = device.attributes
    properties = runtime.getDeviceProperties(device.id)
    return Device(
        name=properties["name"].decode(),
        capability=(properties["major"], properties["minor"]),
        sms=facts["MultiProcessorCount"],
        shared_per_block=facts["MaxSharedMemoryPerBlockOptin"],
        shared_per_sm=facts["MaxSharedMemoryPerMultiprocessor"],
        reserved_shared=facts["ReservedSharedMemoryPerBlock"],
        registers_per_sm=facts["MaxRegistersPerMultiprocessor"],
        threads_per_sm=facts["MaxThreadsPerMultiProcessor"],
        blocks_per_sm=facts["MaxBlocksPerMultiprocessor"],
        l2_bytes=facts["L2CacheSize"],
        clock_hz=facts["ClockRate"] * 1e3,
        bytes_per_second=2 * facts["MemoryClockRate"] * 1e3 * facts["GlobalMemoryBusWidth"] / 8,
    )


# The GPU that the book was recorded on, as its driver describes it.
H100 = Device(
    name="NVIDIA H100 80GB HBM3",
    capability=(9, 0),
    sms=132,
    shared_per_block=232_448,
    shared_per_sm=233_472,
    reserved_shared=1024,
    registers_per_sm=65_536,
    threads_per_sm=2048,
    blocks_per_sm=32,
    l2_bytes=52_428_800,
    clock_hz=1.98e9,
    bytes_per_second=3.35232e12,
)

# The simulator runs sm_80's instructions within that GPU's limits, so every recorded tile runs.
# It also runs Hopper's for a kernel that needs them, though `auto` never chooses one there.
SIMULATED = replace(H100, name="the simulator", capability=(8, 0))


def stood_for(device: Device) -> Device:
    """The GPU whose code the simulator runs when it is `device`."""
    return H100 if device == SIMULATED else device


def simulated(device: Device) -> Device:
    """What the simulator is when it stands in for that GPU."""
    return SIMULATED if device.is_hopper else replace(device, name=f"{device.name} (simulated)")
