#!/usr/bin/env python3
"""Compiles the sm120 family's kernels for its two targets, and checks their machine code with nvdisasm."""

import re
import subprocess
import sys
import tempfile
from importlib import metadata
from itertools import product
from pathlib import Path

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


def opcodes_of(board: str, format_: str, shape: Shape) -> tuple[str, set[str]]:
    """The planner's choice, and its instructions."""
    files = metadata.files("nvidia-cuda-nvdisasm") or []
    nvdisasm = next(str(file.locate()) for file in files if file.name == "nvdisasm")
    layer = Variant(format_, "bf16", "nt", None, False, "cuda").layer(shape)
    with tempfile.TemporaryDirectory() as cache, tm.config.cuda.patch(allow=["sm120_*"], cache_dir=cache):
        model = _native.GpuModel.find(board)[0]
        kernel = layer.precompile(model)
        images = (entry.read_bytes().partition(b"\n")[2] for entry in Path(cache).glob("*.kernel"))
        cubin = Path(cache, "multiply.cubin")
        cubin.write_bytes(next(image for image in images if b"tilemul_sm120_" in image))
        listing = subprocess.run([nvdisasm, "-c", cubin], capture_output=True, text=True, check=True).stdout
    return kernel, set(re.findall(r"\*/\s+(?:@!?\w+ +)?([A-Z][\w.]*)", listing))


def main() -> int:
    failed = False
    for board, (format_, multiply), shape in product(BOARDS, MULTIPLIES.items(), SHAPES):
        kernel, opcodes = opcodes_of(board, format_, shape)
        faults = [f"has {each}" for each in sorted(opcodes) if each.partition(".")[0] in UNWANTED]
        faults += [f"has {each}" for each in sorted(opcodes) if "MMA." in each and each != multiply]
        faults += [f"lacks {each}" for each in (multiply, "UTMALDG.4D") if each not in opcodes]
        print(f"{board:10}{format_:10}{kernel:50}{', '.join(faults) or 'ok'}", flush=True)
        failed |= bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
