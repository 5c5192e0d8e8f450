"""The book's figures, drawn from real parameters. Each function returns a `Picture`.

A Picture shows itself as a cell's last value, or through `display`, and carries its own alt text.
Wherever a function takes a kernel, the name of a rung will do.
"""

from ..drawing.canvas import Picture
from ..drawing.charts import heat_map, lines, ratios, roofline
from ..drawing.memory import box_pieces, lanes_to_banks, lanes_to_sectors, wrong_elements
from ..drawing.speeds import bars, ladder
from .attention import accumulator_to_operand, causal_tiles
from .exchanges import butterfly, transpose_tile
from .formats import float_formats, split_bits
from .fusion import attention_traffic, fusion_traffic, softmax_passes
from .hardware import cache_lines, machine
from .issue import fma_order, issue_slots, warp_tiles
from .mma import ldmatrix_lanes, mma_lanes, swizzled_chunks
from .pipelines import pipeline
from .products import fragments, outer_product
from .quantized import code_to_half, narrow_formats, number_lines, scale_groups
from .rasterization import tile_order
from .shared_tiles import interleaving_fix, loader, padding_fix, pairing
from .skinny import gemv, split_k
from .tensor_cores import fragment_step, split_accumulators
from .threads import loads_and_reads, thread_indices
from .tiles import tiling, warp_layout, waves
from .tma import mbarrier, multicast, tma_box, tma_epilogue
from .warpgroups import (
    commit_groups,
    persistent_kernel,
    register_reallocation,
    wgmma_accumulators,
    wgmma_operands,
)

__all__ = [
    "Picture",
    "bars",
    "accumulator_to_operand",
    "causal_tiles",
    "attention_traffic",
    "code_to_half",
    "narrow_formats",
    "number_lines",
    "scale_groups",
    "box_pieces",
    "butterfly",
    "cache_lines",
    "commit_groups",
    "float_formats",
    "fma_order",
    "fragment_step",
    "fragments",
    "fusion_traffic",
    "gemv",
    "heat_map",
    "interleaving_fix",
    "issue_slots",
    "ladder",
    "lanes_to_banks",
    "lanes_to_sectors",
    "ldmatrix_lanes",
    "lines",
    "loader",
    "loads_and_reads",
    "machine",
    "mbarrier",
    "mma_lanes",
    "multicast",
    "outer_product",
    "padding_fix",
    "pairing",
    "persistent_kernel",
    "pipeline",
    "ratios",
    "register_reallocation",
    "roofline",
    "softmax_passes",
    "split_accumulators",
    "split_bits",
    "split_k",
    "swizzled_chunks",
    "thread_indices",
    "tile_order",
    "tiling",
    "tma_box",
    "tma_epilogue",
    "transpose_tile",
    "warp_layout",
    "warp_tiles",
    "waves",
    "wgmma_accumulators",
    "wgmma_operands",
    "wrong_elements",
]
