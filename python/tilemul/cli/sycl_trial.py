"""What `tilemul verify` tries for each framework whose arrays lie on an Intel GPU.

The conformance suite runs in the framework's SYCL context. Then come calls on the framework's own arrays,
among its own commands. Their values are small integers, so every sum is exact.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import tilemul as tm
from tilemul import _native, _sycl

FRAMEWORKS = ("dpnp", "torch")
_ROUNDS = 20


class Client(NamedTuple):
    """A framework, and one of its devices."""

    framework: str
    device: Any
    xpu_index: int

    def status(self) -> str:
        why_off = _native.why_sycl_is_off(self.xpu_index, self.framework, _sycl.versions(self.framework))
        return f"{why_off or 'verified, and on'} ({_native.xpu_interface(self.xpu_index)})"

    def record(self, has_passed: bool) -> None:
        _native.record_sycl_verdict(
            self.xpu_index, self.framework, _sycl.versions(self.framework), has_passed
        )


def find(framework: str, model: str) -> Client | None:
    """The framework's first device of that model. SYCL lists Level Zero's before OpenCL's."""
    try:
        module = importlib.import_module(framework)
    except ImportError:
        return None
    if framework == "torch":
        for index in range(module.xpu.device_count()):
            if module.xpu.get_device_name(index) == model:
                queue = module.xpu.current_stream(index).sycl_queue
                return Client(framework, module.device("xpu", index), _sycl.attach(queue, framework))
        return None
    dpctl = sys.modules["dpctl"]
    for device in sorted(dpctl.get_devices(), key=lambda each: each.backend.name != "level_zero"):
        if device.name == model:
            queue = dpctl.SyclQueue(device)
            return Client(framework, queue, _sycl.attach(queue.addressof_ref(), framework))
    return None


def _integers(*shape: int) -> Any:
    return np.random.default_rng(shape).integers(-2, 3, shape).astype("float32")


def _expect(title: str, result: Any, expected: Any) -> None:
    found = result.asnumpy() if hasattr(result, "asnumpy") else result.detach().float().cpu().numpy()
    if not np.array_equal(found, expected):
        sys.exit(f"FAILED  {title}")
    print(f"ok      {title}", flush=True)


def _check_calls(move: Callable[[Any], Any]) -> None:
    x, w, second = _integers(37, 64), _integers(24, 64), _integers(64, 24)
    out, expected = move(np.full((40, 30), 7, "float32")), np.full((40, 30), 7.0)
    tm.matmul(move(x)[::2, 1:], move(w).T[1:], out=out[1:20, 3:27])
    expected[1:20, 3:27] = x[::2, 1:] @ w.T[1:]
    _expect("views and out", out, expected)
    layer = tm.mlp(move(x), move(w), move(second), activation="relu")
    _expect("scratch", layer, np.maximum(x @ w.T, 0) @ second.T)

    # Each multiply reads what a slow command has just written, and the next command overwrites that. dpnp
    # would wait for the queue if an operand were a number, and on a CPU if none were broadcast.
    wide, total = (move(np.zeros((37, columns), "float32")) for columns in (1 << 17, 24))
    one, weight = move(np.ones(1, "float32")), move(w)
    for _ in range(_ROUNDS):
        wide += one
        total += tm.linear(wide[:, -64:], weight * one)
    _expect("order", total, np.full((37, 64), _ROUNDS * (_ROUNDS + 1) / 2) @ w.T)


def _check_rerouting(torch: Any, device: Any) -> None:
    from tilemul.torch import enable, report

    values = [_integers(8, 32), _integers(12, 32), _integers(12)]
    x, w, bias = (
        torch.tensor(each, dtype=torch.float16, device=device, requires_grad=True) for each in values
    )
    with enable(["xpu"]):
        result = torch.nn.functional.linear(x, w, bias)
        result.backward(torch.ones_like(result))
    if not report().rerouted:
        sys.exit(f"FAILED  enable() took no call:\n{report()}")
    _expect("enable()", result, values[0] @ values[1].T + values[2])
    _expect("its gradient", x.grad, np.ones((8, 12)) @ values[1])


def check(client: Client) -> None:
    """Exits if a result is wrong. It turns the client on, so the kernel cache must be the trial's own."""
    client.record(True)
    module = sys.modules[client.framework]
    if client.framework == "dpnp":
        _check_calls(lambda values: module.asarray(values, sycl_queue=client.device))
        return
    for stream in (module.xpu.current_stream(client.device), module.xpu.Stream(client.device)):
        with module.xpu.stream(stream):
            _check_calls(lambda values: module.tensor(values, device=client.device))
    _check_rerouting(module, client.device)
