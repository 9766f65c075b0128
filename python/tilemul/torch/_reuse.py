"""Says when a tensor that was rounded to FP8 need not be rounded again.

A stale rounding is a wrong answer, and a tensor's version misses writes through `.data`, by fused optimisers
and by CUDA graphs. So a weight's is kept only inside a block that the caller has opened, and an activation's
only from one layer to the next. Nothing is kept while a graph is traced or captured.
"""

import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

Arrays = tuple[Tensor, ...]


def _state_of(tensor: Tensor) -> tuple[Any, ...] | None:
    """What must be the same at the next use. None if that would prove nothing."""
    if type(tensor) not in (Tensor, nn.Parameter) or torch._C._len_torch_dispatch_stack():
        return None
    if (
        tensor.is_inference()
        or tensor.is_xpu
        or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    ):
        return None
    stream = torch._C._cuda_getCurrentRawStream(tensor.get_device()) if tensor.is_cuda else None
    return tensor._version, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, stream


def is_gathered_for_each_pass(module: nn.Module) -> bool:
    """By FSDP or ZeRO-3. To keep the whole of its rounded weights would undo their sharding."""
    is_deepspeeds = any(hasattr(each, "ds_id") for each in module._parameters.values())
    return is_deepspeeds or getattr(module, "_is_fsdp_managed_module", False)


class _Weights:
    def __init__(self) -> None:
        self.rounded = WeakIdKeyDictionary()
        self.running_steps = 0  # An optimiser may call the model between its own writes.

    def start_step(self, *_: Any) -> None:
        self.running_steps += 1
        self.rounded.clear()

    def finish_step(self, *_: Any) -> None:
        self.running_steps -= 1


_blocks: list[_Weights] = []  # The first one that is open serves them all.


@contextlib.contextmanager
def reuse_rounded_weights() -> Iterator[None]:
    """Inside this block, a layer that trains in FP8 rounds its weights once for each change to them.

    That pays where a step has several micro-batches, and takes two bytes for each weight. The step of any
    torch.optim.Optimizer counts as a change, as does whatever autograd sees. Make no other write inside the
    block: none through `.data` or by a collective outside such a step, and none by replaying a CUDA graph.
    """
    weights = _Weights()
    with (
        register_optimizer_step_pre_hook(weights.start_step),
        register_optimizer_step_post_hook(weights.finish_step),
    ):
        _blocks.append(weights)
        try:
            yield
        finally:
            _blocks.remove(weights)


def of_weight(weight: Tensor, kind: Hashable, make: Callable[[], Arrays]) -> Arrays | None:
    """What make() gives for the weight as it is now, or None if that may not be kept."""
    block = next(iter(_blocks), None)
    if block is None or block.running_steps or not isinstance(weight, nn.Parameter):
        return None
    # What is made in inference mode cannot be saved for a backward pass.
    if (state := _state_of(weight)) is None or torch.is_inference_mode_enabled():
        return None
    if block.rounded.get(weight, (None,))[0] != (kind, state):
        # The memory is held too, so that no other values can come to have its address.
        block.rounded[weight] = (kind, state), make(), weight.detach()
    arrays: Arrays = block.rounded[weight][1]
    return arrays


class _Input(NamedTuple):
    tensor: weakref.ref[Tensor]
    state: Any
    readers: set[int]
    arrays: Arrays


_last_input: _Input | None = None


def _forget_input(_: Any) -> None:
    global _last_input
    _last_input = None


def of_input(x: Tensor, kind: Hashable, reader: int, make: Callable[[], Arrays]) -> Arrays:
    """What make() gives. Different layers in a row share that, as Q, K and V do, if autograd computed x."""
    global _last_input
    state, last = None if x.is_leaf else _state_of(x), _last_input
    if state is None:
        return make()
    if last is None or last.tensor() is not x or last.state != (kind, state) or reader in last.readers:
        _last_input = last = _Input(weakref.ref(x, _forget_input), (kind, state), set(), make())
    last.readers.add(reader)
    return last.arrays
