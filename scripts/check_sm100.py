"""Checks the sm100 kernels against tools that share none of tilemul's code. It needs no GPU.

Each kernel's machine code must have the intended instructions, and must not spill. SentryWard must then prove
its PTX, at the launch that tilemul makes, free of races and deadlocks and equal to a PyTorch function.
"""

import sys

from ptx_proofs import Design, check_designs


def scaled_block(index: int) -> str:
    """The product over one block of 128 along K. The scales of b are 16 columns wide."""
    k = f"{128 * index}:{128 * (index + 1)}"
    scales = f"a_scale[:, {index}, None, None] * b_scale[{index}, None, :, None]"
    return f"((a[:, {k}] @ b[{k}]).reshape(128, 3, 16) * ({scales})).reshape(128, 48)"


DESIGNS = {
    "bfloat16": Design("UTCHMMA"),
    "wide": Design("UTCHMMA LDTM.16dp256bit.x4"),
    "float16_transposed": Design("UTCHMMA"),
    "swapped": Design("UTCHMMA"),
    "tf32": Design("UTCHMMA", ""),
    "int8": Design("UTCIMMA", ""),
    "residual": Design("UTCHMMA", "a @ b + c"),
    "pair": Design("UTCHMMA.2CTA UTMALDG.4D.2CTA UTCBAR.2CTA.MULTICAST"),
    "fp8_rows": Design("UTCQMMA", "(a @ b) * a_scale * b_scale"),
    "fp8_blocks": Design("UTCQMMA", f"{scaled_block(0)} + {scaled_block(1)}"),
    "mxfp8": Design("UTCQMMA UTCCP", ""),
    "mxfp4": Design("UTCOMMA UTCCP", ""),
    "nvfp4": Design("UTCOMMA.(4X|BLOCK16) UTCCP", ""),
    "ragged_m": Design("UTCHMMA", ""),
    "gathered": Design("UTCHMMA LDGSTS", ""),
    "ragged_k": Design("UTCHMMA", ""),
}
EVERY_KERNEL = "UTMALDG UTMASTG UTCBAR LDTM"
MMA_SYNC = r"\b[HIQ]MMA\b"

if __name__ == "__main__":
    sys.exit(0 if check_designs("sm100", DESIGNS, EVERY_KERNEL, MMA_SYNC) else 1)
