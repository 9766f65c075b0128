"""Checks the sm120 kernels against tools that share none of tilemul's code. It needs no GPU.

SentryWard judges the PTX of a small launch of each kind of kernel. The machine code of those kernels, and of
the planner's choices for real shapes, must have the intended instructions and must not spill.
"""

import re
import sys
import tempfile
from itertools import product
from pathlib import Path

from ptx_proofs import Design, Edit, check_designs, disassemble

import tilemul as tm
from tilemul import _native
from tilemul.cli.layers import Variant
from tilemul.cli.shapes import Shape

BOARDS = ("rtx_5090", "gb10")
SHAPES = (Shape(16, 4096, 4096), Shape(4096, 4096, 4096))
# The one multiply instruction that each format should have.
MULTIPLIES = {
    "dense": "HMMA.16816.F32.BF16",
    "int8-row": "IMMA.16832.S8.S8",
    "fp8-row": "QMMA.SF.16832.F32.E4M3.E4M3.E8",
    "fp8-block": "QMMA.SF.16832.F32.E4M3.E4M3.E8",
    "mxfp8": "QMMA.SF.16832.F32.E4M3.E4M3.E8",
    "mxfp4": "OMMA.SF.16864.F32.E2M1.E2M1.E8",
    "nvfp4": "OMMA.SF.16864.F32.E2M1.E2M1.UE4M3.4X",
}
UNWANTED = ("LDL", "STL", "LDGSTS", "CALL")  # Spills, cp.async, and TMA by way of a call.

WRONG_SWIZZLE = Edit("wrong_swizzle", r"(xor\.b32\s+%r\d+, %r\d+), 96;", r"\1, 64;", "equivalence_not_proven")
PIPELINE_FAULTS = (
    Edit("no_wait", r"\{ \.reg \.pred done; again: mbarrier\.try_wait.*", "", "not_wellsynced"),
    Edit("early_refill", r"(?s)(try_wait.*?)bar\.sync\s+0;", r"\1", "not_wellsynced"),
    Edit("too_many_bytes", r"(arrive\.expect_tx.*), %r\d+;", r"\1, 16384;", "not_wellsynced"),
)
# In fp8_blocks128 all four warps store the same 32 scales, which SentryWard reports. To show that nothing
# else races, each warp in turn is left as the only one that stores them.
SOLE_WRITERS = tuple(
    Edit(
        f"warp{warp}_stores",
        r"st\.shared\.b32.*;",
        "{ .reg .b32 warp; .reg .pred stores; mov.u32 warp, %tid.x; shr.u32 warp, warp, 5; "
        rf"setp.eq.u32 stores, warp, {warp}; @stores \g<0> }}",
        "race_free",
    )
    for warp in range(4)
)
NO_FENCES = Edit("no_fences", r"fence\.proxy\.async.*;", "", "race_free")  # A fault that it misses.
DESIGNS = {
    "bfloat16": Design(MULTIPLIES["dense"], edits=(WRONG_SWIZZLE,)),
    "stages3": Design(MULTIPLIES["dense"]),
    "wide": Design(MULTIPLIES["dense"], ""),
    "edges": Design(MULTIPLIES["dense"], ""),
    "float16_transposed": Design("HMMA.16816.F32 LDSM.16.MT88"),
    "swapped_slabs": Design(MULTIPLIES["dense"]),
    "tf32": Design("HMMA.1688.F32.TF32", ""),
    "int8": Design(MULTIPLIES["int8-row"], ""),
    "residual": Design(MULTIPLIES["dense"], "a @ b + c"),
    "nvfp4_weights": Design(MULTIPLIES["dense"], ""),
    "int4_weights": Design(MULTIPLIES["dense"], "", verdict="unsupported"),  # It branches on a value.
    "fp8_rows": Design(MULTIPLIES["fp8-row"], "", (*PIPELINE_FAULTS, NO_FENCES)),
    "fp8_blocks": Design(MULTIPLIES["fp8-block"], ""),
    "fp8_blocks128": Design(MULTIPLIES["fp8-block"], "", SOLE_WRITERS, "potential_race"),
    "mxfp8": Design(MULTIPLIES["mxfp8"], ""),
    "mxfp4": Design(MULTIPLIES["mxfp4"], ""),
    "nvfp4": Design(MULTIPLIES["nvfp4"], ""),
    "ragged_m": Design(MULTIPLIES["dense"], ""),
    "gathered": Design(f"{MULTIPLIES['dense']} LDGSTS", ""),
}


def opcodes_of(board: str, format_: str, shape: Shape) -> tuple[str, set[str]]:
    """The planner's choice, and its instructions."""
    layer = Variant(format_, "bf16", "nt", None, False, "cuda").layer(shape)
    with tempfile.TemporaryDirectory() as cache, tm.config.cuda.patch(allow=["sm120_*"], cache_dir=cache):
        model = _native.GpuModel.find(board)[0]
        kernel = layer.precompile(model)
        images = (entry.read_bytes().partition(b"\n")[2] for entry in Path(cache).glob("*.kernel"))
        cubin = Path(cache, "multiply.cubin")
        cubin.write_bytes(next(image for image in images if b"tilemul_sm120_" in image))
        listing = disassemble(cubin)
    return kernel, set(re.findall(r"\*/\s+(?:@!?\w+ +)?([A-Z][\w.]*)", listing))


def check_choices() -> bool:
    failed = False
    for board, (format_, multiply), shape in product(BOARDS, MULTIPLIES.items(), SHAPES):
        kernel, opcodes = opcodes_of(board, format_, shape)
        faults = [f"has {each}" for each in sorted(opcodes) if each.partition(".")[0] in UNWANTED]
        faults += [f"has {each}" for each in sorted(opcodes) if "MMA." in each and each != multiply]
        faults += [f"lacks {each}" for each in (multiply, "UTMALDG.4D") if each not in opcodes]
        print(f"{board:10}{format_:10}{kernel:50}{', '.join(faults) or 'ok'}", flush=True)
        failed |= bool(faults)
    return not failed


if __name__ == "__main__":
    results = [check_designs("sm120", DESIGNS, "UTMALDG.4D", r"\bCALL\b"), check_choices()]
    sys.exit(0 if all(results) else 1)
