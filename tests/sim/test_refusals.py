"""What is not simulated is listed all at once, and stops only a thread that gets to it."""

import numpy as np
import pytest

import ptxsim


def launch(*statements, reaches=True):
    """The statements are on lines 1 and onwards, and a branch may skip them all."""
    body = "\n".join(f".loc 1 {line} 1\n{text}" for line, text in enumerate(statements, 1))
    ptx = f""".version 8.7
    .target sm_90a
    .visible .entry k(.param .u64 out, .param .u32 reaches) {{
      .reg .pred p; .reg .b16 h; .reg .b32 r; .reg .b64 a;
      ld.param.u64 a, [out]; ld.param.u32 r, [reaches]; setp.eq.u32 p, r, 0;
      @p bra end;
      {body}
      end: st.global.u32 [a], r; ret;
    }}"""
    out = np.full(8, 7, np.int32)
    assert ptxsim.load(ptx).launch("k", 1, 32, [out, int(reaches)]).fault is None
    return out[0]


SPARSE = "mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16"
VOLTA = "mma.sync.aligned.m8n8k4.row.col.f16.f16.f16.f16"
REASONS = {
    "prmt.b32.f4e r, r, r, 1;": "the modifier .f4e",
    "cvt.rn.satfinite.e2m1x2.f32 h, r, r;": "the type .e2m1x2",
    "cvt.rs.f16x2.f32 r, r, r, r;": "the modifier .rs",
    "atom.global.exch.b128 r, [a], r;": "the type .b128",
    "max.f32 r, r, r, r;": "3 sources in place of 2",
    "add.u32 r, r, r.b0;": "`r.b0` in place of a register",
    "ld.global.u32 r, [a + r];": "`[a + r]` in place of an address",
    "cp.async.wait_group r;": "these operands: a register",
    "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {r, r}, [r];": "a form without .m8n8",
    SPARSE + " {r, r}, {r, r}, {r, r}, {r, r}, r, 0;": "the modifier .sp",
    VOLTA + " {r, r, r, r}, {r, r}, {r, r}, {r, r, r, r};": "K = 4 with .f16",
    "tcgen05.fence::before_thread_sync;": "Blackwell's Tensor Cores",
}


@pytest.mark.parametrize("statement", REASONS, ids=lambda statement: statement.split()[0])
def test_a_refusal_gives_its_reason(statement):
    name = statement.split()[0].rstrip(";")
    with pytest.raises(ptxsim.NotSimulated) as refusal:
        launch(statement)
    wanted = f"The simulator does not know `{name}`, which line 1 needs ({REASONS[statement]})."
    assert str(refusal.value) == wanted


def test_all_are_listed_once_with_their_lines():
    permute, clock = "prmt.b32.f4e r, r, r, 1;", "mov.u32 r, %clock;"
    with pytest.raises(ptxsim.NotSimulated) as refusal:
        launch("@p pmevent 1;", clock, *[permute] * 6, "mov.u32 r, %smid;", clock)
    assert str(refusal.value).splitlines() == [
        "The simulator does not know `%clock`, which line 2 needs (it never gives a time).",
        "Nor does it know, in the same kernel:",
        "  `pmevent`, on line 1",
        "  `prmt.b32.f4e`, on lines 3, 4, 5, 6 and 2 more (the modifier .f4e)",
        "  `%smid`, on line 9",
    ]


def test_what_no_thread_reaches_stops_nothing():
    assert launch(*REASONS, "mov.u64 a, %clock64;", reaches=False) == 0


@pytest.mark.parametrize(
    ("statement", "wanted"),
    [
        ("mov.u32 r, (0xf0 & 0xcc) | 0xaa;", 0xEA),
        ("add.s32 r, -(1 << 4), 2 + 3 * 4;", -2),
        ("ld.global.u32 r, [a + 4 * 8 - 4];", 7),
    ],
)
def test_a_constant_expression_is_a_number(statement, wanted):
    assert launch(statement) == wanted
