"""Safetensors files, as host arrays of any dtype.

The safetensors package writes and validates them. Its NumPy reader knows neither bfloat16 nor FP8, so the
elements are read here, at the offsets that it has checked.
"""

import json
import math
import os
import secrets
import threading
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tilemul._host import HostArray

PathLike = str | os.PathLike[str]

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_LENGTH_BYTES = 8  # The file starts with its header's length.


class TensorFile(Mapping[str, HostArray]):
    """An open file, whose tensors are read when they are looked up, each into memory of its own."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._lock = threading.Lock()
        self._file = self.path.open("rb")
        weakref.finalize(self, self._file.close)
        self._validate()
        header_bytes = int.from_bytes(self._file.read(_LENGTH_BYTES), "little")
        self._data_start = _LENGTH_BYTES + header_bytes
        self._header: dict[str, Any] = json.loads(self._file.read(header_bytes))
        self.metadata: dict[str, str] = self._header.pop("__metadata__", None) or {}

    def _validate(self) -> None:
        try:
            with safetensors.safe_open(self.path, "numpy"):
                pass
        except safetensors.SafetensorError as error:
            if self._file.read(64).startswith(b"version https://git-lfs"):
                raise ValueError(f"{self.path} is only a Git LFS pointer; run `git lfs pull`") from None
            raise ValueError(
                f"{self.path}, of {self.path.stat().st_size} bytes, is truncated or is not a safetensors "
                f"file ({error}); copy or download it again"
            ) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._header)

    def __len__(self) -> int:
        return len(self._header)

    def __contains__(self, name: object) -> bool:
        return name in self._header

    def dtype(self, name: str) -> str:
        code = self._header[name]["dtype"]
        if code not in _DTYPES:
            raise NotImplementedError(f"{name} in {self.path} has dtype {code}, which tilemul does not read")
        return _DTYPES[code]

    def __getitem__(self, name: str) -> HostArray:
        entry, dtype = self._header[name], np.dtype(self.dtype(name))
        memory = np.empty(math.prod(entry["shape"]) * dtype.itemsize, np.uint8)
        with self._lock:
            self._file.seek(self._data_start + entry["data_offsets"][0])
            if self._file.readinto(memory.data) != memory.size:
                raise ValueError(f"{self.path} was truncated while it was open, and now ends within {name}")
        return memory.view(dtype).reshape(entry["shape"])


def write(path: PathLike, tensors: dict[str, HostArray], metadata: dict[str, str]) -> None:
    """Replace the file in one step, once the whole of it is on disk. The tensors must be contiguous."""
    for name, tensor in tensors.items():
        if tensor.dtype.name not in _DTYPES.values():
            raise TypeError(f"{name} has dtype {tensor.dtype}; a file holds {', '.join(_DTYPES.values())}")
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".tilemul-{secrets.token_hex(8)}.partial")
    try:
        draft.touch(exist_ok=False)
        mode = (target if target.exists() else draft).stat().st_mode
        safetensors.numpy.save_file(tensors, draft, metadata)
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.chmod(mode & 0o777)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    except safetensors.SafetensorError as error:
        raise OSError(f"{path} could not be written, and is unchanged: {error}") from None
    finally:
        draft.unlink(missing_ok=True)
