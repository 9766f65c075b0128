"""GPTQ's zero points. The first format stores each less one, and its writers disagree on how.

GPTQModel subtracts from whole words, so a zero point of 0 borrows from the next field. Neural Compressor
subtracts field by field. AutoGPTQ does too, but with no mask, so a 0 overwrites the rest of its word.
auto-round stores a 0 as if it were 1, but its earlier versions let it spill into other fields.
Before 7.3.2, GPTQModel offset every layer's words as if their fields had the model's width.
"""

import re
from typing import NamedTuple, Self

import numpy as np

from tilemul._host import HostArray
from tilemul.checkpoints._codes import split_fields

# What GPTQModel takes from whole words. At 3 bits that was before 7.0, and is not one from each field.
_WORD_OFFSETS = {2: [0x55555555], 3: [0x24924924, 0x92492492, 0x49249249], 4: [0x11111111], 8: [0x01010101]}
_OWN_WIDTH_SINCE = (7, 3, 2)
_WRAPS_3_BITS_SINCE = (7,)


class Writer(NamedTuple):
    """What is known of the tool that wrote a layer."""

    name: str | None
    version: tuple[int, ...]
    model_bits: int | None

    @classmethod
    def of(cls, quantizer: str | None, model_bits: int | None) -> Self:
        name, _, version = (quantizer or "").lower().partition(":")
        return cls(
            None if quantizer is None else name, tuple(map(int, re.findall(r"\d+", version))), model_bits
        )

    @property
    def may_be_gptqmodel(self) -> bool:
        return self.name in (None, "gptqmodel")

    def is_gptqmodel_before(self, release: tuple[int, ...]) -> bool:
        return self.name == "gptqmodel" and () < self.version < release

    def width_of_offsets(self, bits: int) -> int:
        """For a layer of the first format."""
        if self.model_bits in (None, bits) or not self.is_gptqmodel_before(_OWN_WIDTH_SINCE):
            return bits
        if self.model_bits == 3 and not self.is_gptqmodel_before(_WRAPS_3_BITS_SINCE):
            raise NotImplementedError(f"bits {bits} is not read in a 3-bit model from GPTQModel 7.0 to 7.3.1")
        return self.model_bits or bits


def _undo_word_offsets(qzeros: HostArray, width: int, bits: int, rows: int) -> HostArray:
    """The fields of `bits` bits, after adding back the offsets of fields of `width` bits."""
    offsets = np.resize(np.array(_WORD_OFFSETS[width], np.uint32), qzeros.shape[1])
    return split_fields(qzeros.view(np.uint32) + offsets, bits)[:, :rows]


def _were_overwritten(stored: HostArray, bits: int) -> bool:
    """Whether every field of all ones has only ones after it in its word, as AutoGPTQ leaves them."""
    starts = np.arange(stored.shape[1]) * bits
    is_full = stored == (1 << bits) - 1
    has_successor = is_full[:, :-1] & (starts[1:] // 32 == starts[:-1] // 32)
    may_be_lost = is_full | (starts % 32 + bits > 32)
    return bool(has_successor.any() and may_be_lost[:, 1:][has_successor].all())


def _from_first_format(qzeros: HostArray, stored: HostArray, bits: int, writer: Writer) -> HostArray:
    middle, rows = 1 << (bits - 1), stored.shape[1]
    if (width := writer.width_of_offsets(bits)) != bits:
        return _undo_word_offsets(qzeros, width, bits, rows)
    is_unsigned = writer.name in (None, "", "gptqmodel") and not writer.version
    if is_unsigned and writer.model_bits not in (None, bits) and (stored != middle - 1).any():
        raise ValueError(
            f"qzeros of {bits} bits in a model of {writer.model_bits} changed meaning in GPTQModel 7.3.2; "
            'give the version, as in "gptqmodel:7.3.2", in quantizer or in the config\'s meta.quantizer'
        )
    by_words = _undo_word_offsets(qzeros, bits, bits, rows)
    if bits == 3 and ((by_words == middle).all() or writer.is_gptqmodel_before(_WRAPS_3_BITS_SINCE)):
        return by_words
    if writer.name == "auto-round" and (stored == (1 << bits) - 1).any():
        raise ValueError(
            "qzeros has a field of all ones. Earlier versions of auto-round write one for a zero point of 0, "
            "and damage the zero points after it; quantise the model again"
        )
    if not (writer.name == "gptqmodel" and writer.version) and _were_overwritten(stored, bits):
        raise ValueError(
            "qzeros has words that end in all ones. AutoGPTQ writes those for a zero point of 0, and loses "
            "the zero points after it; quantise the model again, with GPTQModel or with sym true"
        )
    by_fields = np.asarray((stored + 1) & ((1 << bits) - 1))
    if writer.name is None and bits != 3 and (by_words != by_fields).any():
        raise ValueError(
            "qzeros has a zero point of 0, and the next one depends on the tool that wrote it; "
            'pass quantizer, such as "gptqmodel:7.7.0" or "neural-compressor"'
        )
    return by_words if writer.name == "gptqmodel" and bits != 3 else by_fields


def _refuse_better_offsets(
    codes: HostArray, qzeros: HostArray, zeros: HostArray, bits: int, writer: Writer
) -> None:
    """Where the caller has left the offsets open, the weights tell: each row of them averages about 0."""
    is_early = not writer.version or writer.is_gptqmodel_before(_OWN_WIDTH_SINCE)
    widths = [each for each in _WORD_OFFSETS if each != bits and writer.model_bits is None and is_early]
    widths += [3] if bits == 3 and not writer.version else []
    if not (writer.may_be_gptqmodel and widths and codes.size):
        return
    means, variance = codes.mean(axis=1), codes[:, :256].var(axis=1).mean()
    error = np.square(means - zeros.mean(axis=0)).mean()
    for width in widths:
        others = _undo_word_offsets(qzeros, width, bits, len(codes))
        if np.square(means - others.mean(axis=0)).mean() < min(error / 4, variance / 16):
            raise ValueError(
                f"qzeros fits the weights far better as an early GPTQModel wrote it in a {width}-bit model; "
                'pass the config\'s bits as model_bits, and its meta.quantizer, such as "gptqmodel:2.2.0", '
                "as quantizer"
            )


def zero_points(
    codes: HostArray, qzeros: HostArray, bits: int, v2: bool, sym: bool, writer: Writer
) -> HostArray:
    """uint8 [groups, N], for codes [N, K]."""
    middle = 1 << (bits - 1)
    zeros = stored = split_fields(qzeros, bits)[:, : len(codes)]
    # A model that was converted in memory and then saved has one format's words under the other's name.
    if sym and ((stored == middle).all() or (stored == middle - 1).all()):
        return np.full_like(stored, middle)
    if not v2:
        zeros = _from_first_format(qzeros, stored, bits, writer)
        if (zeros != middle).any():
            _refuse_better_offsets(codes, qzeros, zeros, bits, writer)
    # For a layer that it had too little data for, GPTQModel may choose zero points in spite of sym.
    if sym and (zeros != middle).any() and (not writer.may_be_gptqmodel or np.ptp(zeros) == 0):
        raise ValueError(
            f"sym is true, so every zero point must be {middle}, but qzeros gives "
            f"{zeros[zeros != middle][0]}; set sym to false if qzeros is right"
        )
    return zeros
