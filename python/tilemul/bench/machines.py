"""The device that a benchmark runs on: its array library, its timer and its limits."""

import gc
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from importlib.util import find_spec

import numpy as np
from threadpoolctl import threadpool_limits

import tilemul as tm
from tilemul._recipes import FORMATS, Precision
from tilemul.bench import timing
from tilemul.bench.cases import Case, Variant
from tilemul.bench.devices import usable_devices
from tilemul.bench.libraries import Library, NumPyLibrary, TorchLibrary
from tilemul.bench.operands import Operands
from tilemul.bench.peers import peer_of
from tilemul.bench.timing import Contender


class Machine(ABC):
    default_precision: Precision
    checked_rows: int
    sample_seconds: float

    def __init__(self, device: str, model: str) -> None:
        self.device = device
        self.model = model

    @abstractmethod
    def library(self, case: Case) -> Library: ...

    @abstractmethod
    def time(self, contenders: Sequence[Contender], copies: int, rounds: int) -> list[float]: ...

    @abstractmethod
    def peak_operations_per_second(self, variant: Variant) -> float: ...

    @abstractmethod
    def measure_bandwidth(self) -> float: ...

    @cached_property
    def bytes_per_second(self) -> float:
        return self.measure_bandwidth()

    def is_lost(self) -> bool:
        """Whether a fault has left the device unusable for the rest of this process."""
        return False

    def release_memory(self) -> None:
        """After a failure, whose traceback may have left the case's arrays in a reference cycle."""
        gc.collect()

    def roofline_seconds(self, case: Case, traffic_bytes: float) -> float:
        return max(
            traffic_bytes / self.bytes_per_second,
            case.operations / self.peak_operations_per_second(case.variant),
        )


class Gpu(Machine):
    """Its bandwidth is measured. Its peak is Hopper's on paper, which power limits keep out of reach."""

    default_precision = "bf16"
    checked_rows = 512
    sample_seconds = 5e-3

    def __init__(self, device: str, model: str) -> None:
        super().__init__(device, model)
        self._library = TorchLibrary(device)
        import torch

        torch.cuda.set_device(device)
        self._cuda = torch.cuda
        self._properties = torch.cuda.get_device_properties(device)

    def library(self, case: Case) -> Library:
        return self._library

    def is_lost(self) -> bool:
        try:
            self._cuda.synchronize()
        except RuntimeError:
            return True
        return False

    def release_memory(self) -> None:
        super().release_memory()
        self._cuda.empty_cache()

    def time(self, contenders: Sequence[Contender], copies: int, rounds: int) -> list[float]:
        # What dead graphs allocated stays reserved, and cannot be reclaimed in the middle of a capture.
        if self._cuda.memory_reserved() > self._properties.total_memory / 2:
            self._cuda.empty_cache()
        return timing.time_on_gpu(contenders, copies, rounds, self.sample_seconds)

    def peak_operations_per_second(self, variant: Variant) -> float:
        datasheet_sms, datasheet_bf16 = 132, 989e12
        relative = {"bf16": 1, "fp16": 1, "tf32": 1 / 2, "int8": 2}.get(variant.precision, 67 / 989)
        relative *= (2 if variant.is_8_bit else 1) * (2 if FORMATS[variant.format][1].sparse else 1)
        return float(datasheet_bf16 * relative * self._properties.multi_processor_count / datasheet_sms)

    def measure_bandwidth(self) -> float:
        data = self._library.empty((2, 1 << 28), "float32").normal_()
        read_all, copy_half = (lambda _: data.sum()), (lambda _: data[0].copy_(data[1]))
        return float(data.nbytes / min(self.time([read_all, copy_half], 1, timing.ROUNDS)))


class Cpu(Machine):
    """Both limits are measured: the best rates of reading memory and of multiplying within the caches."""

    default_precision = "f32"
    checked_rows = 32
    sample_seconds = 20e-3
    peak_shape = (1152, 1152, 1024)  # Whole tiles for any usual micro-kernel.

    def __init__(self, device: str, model: str, threads: int | None) -> None:
        self._threads = threads or tm.config.cpu.num_threads or len(os.sched_getaffinity(0))
        super().__init__(device, f"{model}, {self._threads} threads")
        tm.config.cpu.num_threads = self._threads
        threadpool_limits(self._threads)
        self._peaks: dict[Precision, float] = {}

    def library(self, case: Case) -> Library:
        # PyTorch's float32 and float64 go to MKL, which is slow on other makers' processors.
        variant = case.variant
        is_plain = variant.is_dense and not variant.has_epilogue and not case.groups
        if variant.dtype in ("float32", "float64") and is_plain:
            return NumPyLibrary()
        library = TorchLibrary("cpu")
        import torch

        torch.set_num_threads(self._threads)
        return library

    def time(self, contenders: Sequence[Contender], copies: int, rounds: int) -> list[float]:
        return timing.time_on_cpu(contenders, copies, rounds, self.sample_seconds)

    def _least_seconds(self, contenders: Sequence[Contender], rounds: int) -> float:
        """A limit is the best that was ever seen; a median would sink whenever the machine is busy."""
        return min(min(self.time(contenders, 1, rounds=1)) for _ in range(rounds))

    def peak_operations_per_second(self, variant: Variant) -> float:
        precision = "int8" if variant.format == "int8-row" else variant.precision
        if precision not in self._peaks:
            case = Case(*self.peak_shape, Variant(precision))
            operands = Operands(self.library(case), case).fill()
            (_, ours), peer = operands.ours(case), peer_of(case, operands.library).enter(operands)
            seconds = self._least_seconds([ours, peer], rounds=3)
            self._peaks[precision] = case.operations / seconds
        return self._peaks[precision]

    def measure_bandwidth(self) -> float:
        data = np.ones((timing.ROTATION_BYTES // (4 * 4096), 4096), np.float32)
        shares = np.array_split(data, self._threads)
        with ThreadPoolExecutor(self._threads) as pool:
            readers = [
                lambda _: list(pool.map(np.max, shares)),
                lambda _: data @ data[0],
                lambda _: tm.matmul(data, data[0]),
            ]
            return data.nbytes / self._least_seconds(readers, timing.ROUNDS)


def open_machine(device: str | None, threads: int | None = None) -> Machine:
    """The machine for "cpu", "cuda" or "cuda:N". The default is the fastest device that has a peer."""
    models = usable_devices()
    if device is None:
        device = next(iter(models)) if find_spec("torch") else "cpu"
    elif device == "cuda":
        device = "cuda:0"
    if device.startswith("xpu"):
        raise ValueError(
            "the benchmark makes its arrays in Python, which cannot reach xpu; choose cpu or cuda"
        )
    if device not in models:
        raise ValueError(f"tilemul cannot use the device {device!r} here; choose from {', '.join(models)}")
    if device == "cpu":
        return Cpu(device, models[device], threads)
    if threads is not None:
        raise ValueError(f"--threads applies only to the CPU, and the device is {device}; add --device cpu")
    return Gpu(device, models[device])
