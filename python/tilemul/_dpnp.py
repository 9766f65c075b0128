"""dpnp's arrays, on the xpu back end.

A call runs on its first array's queue, between barriers, and does not wait. dpnp frees an array's memory as
soon as it is dropped, so a thread holds a call's arrays until the queue has passed them.
"""

import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tilemul import _sycl
from tilemul._frameworks import ML_DTYPES, Adapter, Exported, Shape


def _other_queues(like: Any, arrays: list[Any]) -> set[Any]:
    return {array.sycl_queue for array in arrays} - {like.sycl_queue}


def _hold(arrays: list[Any], event: Any) -> None:
    event.wait()
    arrays.clear()


class Dpnp(Adapter):
    def __init__(self) -> None:
        self._dpnp = sys.modules["dpnp"]
        self._orders = importlib.import_module("dpctl.utils").SequentialOrderManager
        self._holder = ThreadPoolExecutor(1, "tilemul")

    def export(self, array: Any, name: str, will_write: bool) -> Exported:
        if will_write and not array.flags.writable:
            raise ValueError(f"{name} is read-only; pass a writable array")
        return array.__dlpack__(max_version=(1, 0)), None

    def xpu_index(self, array: Any) -> int:
        return _sycl.usable_index(array.sycl_queue.addressof_ref(), "dpnp")

    def enter_queue(self, like: Any, arrays: list[Any]) -> int:
        """Returns the call's queue, which now follows those of the other arrays."""
        queue = like.sycl_queue
        for other in _other_queues(like, arrays):
            queue.submit_barrier([other.submit_barrier()])
        return int(queue.addressof_ref())

    def leave_queue(self, like: Any, arrays: list[Any]) -> None:
        """What is submitted to any of the arrays' queues from now on follows the call."""
        done = like.sycl_queue.submit_barrier()
        self._orders[like.sycl_queue].add_event_pair(done, done)
        for other in _other_queues(like, arrays):
            followed = other.submit_barrier([done])
            self._orders[other].add_event_pair(followed, followed)
        try:
            self._holder.submit(_hold, arrays, done)
        except RuntimeError:  # The interpreter is shutting down.
            done.wait()

    def finish(self, result: Any) -> None:
        """Scratch is known only here."""
        self.leave_queue(result, [result])

    def empty(self, like: Any, shape: Shape, dtype: str) -> Any:
        if dtype in ML_DTYPES:
            raise TypeError(f"the result would have dtype {dtype}, which dpnp lacks; ask for another")
        return self._dpnp.empty(shape, dtype=dtype, usm_type=like.usm_type, sycl_queue=like.sycl_queue)
