"""A wrong argument raises an error that names it, before anything is written."""

import ctypes

import numpy as np
import pytest

import tilemul as tm
from support import FRAMEWORKS, integers, on

A, B = integers(4, 6), integers(6, 8)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"a": A.tolist()}, TypeError, "a has type list; pass a NumPy, PyTorch, CuPy or JAX array"),
        ({"b": None}, TypeError, "b has type NoneType"),
        ({"b": B.T}, ValueError, r"a has shape \(4, 6\) and b has shape \(8, 6\).*use linear"),
        ({"b": B.astype("float32")}, TypeError, "float64.*float32"),
        ({"a": A.astype("int16")}, TypeError, "a has dtype int16; convert it"),
        ({"a": A.astype("int64")}, TypeError, "a has dtype int64"),
        ({"a": A.astype("complex64")}, TypeError, "a has dtype complex64"),
        ({"a": A.astype(">f8")}, TypeError, "a, of dtype >f8.*astype"),
        ({"a": A.astype(object)}, TypeError, "a, of dtype object"),
        ({"a": np.zeros((4, 6), "f8,i1")["f0"]}, TypeError, r"strides \(54, 9\)"),
        ({"a": np.ma.masked_equal(A, 0)}, TypeError, "a is a masked array"),
        ({"a": A.reshape((1,) * 7 + A.shape)}, ValueError, "a has 9 axes"),
        ({"bias": integers(7)}, ValueError, r"bias has shape \(7,\)"),
        ({"bias": 1.0}, TypeError, "bias has type float"),
        ({"alpha": "2"}, TypeError, "alpha has type str; pass a real number"),
        ({"alpha": [2.0]}, TypeError, "alpha has type list; pass a real number .*, or an array"),
        ({"alpha": 1j}, TypeError, "alpha has type complex"),
        ({"alpha": 10**400}, TypeError, "alpha .* fits a float"),
        ({"out_scale": integers(2)}, ValueError, "out_scale .* one element"),
        ({"beta": 2}, ValueError, "beta is 2, but there is no c"),
        ({"beta": np.array(1.0), "c": A @ B}, TypeError, "beta has type numpy.ndarray"),
        ({"activation": "gleu"}, ValueError, "gleu.*gelu"),
        ({"activation": np.tanh}, TypeError, "activation has type"),
        ({"gate_layout": "interleaved"}, ValueError, "gate_layout .* not gated"),
        ({"out_dtype": "flaot32"}, ValueError, "flaot32.*float32"),
        ({"out_dtype": [1]}, TypeError, "out_dtype has type list"),
        ({"out_dtype": 3}, TypeError, "out_dtype has type int"),
        ({"out_dtype": "float32"}, TypeError, "out_dtype is float32 but out has dtype float64"),
        ({"reduction": "determinstic"}, ValueError, "determinstic.*deterministic"),
        ({"reduction": (True, False)}, ValueError, "allow_splitk"),
        ({"reduction": (0, 1)}, TypeError, "allow_reduced_precision has type int"),
        ({"reduction": 1}, TypeError, "reduction is 1; pass"),
        ({"tf32": "yes"}, TypeError, "tf32 has type str; pass True or False"),
        ({"fast_accum": 1}, TypeError, "fast_accum has type int; pass True or False"),
        ({"kernel": "no_such_kernel"}, (ValueError, NotImplementedError), "no_such_kernel"),
        ({"activaton": "relu"}, TypeError, "activaton"),
    ],
)
def test_wrong_argument(changes, error, message):
    out = np.full((4, 8), 7.0)
    with pytest.raises(error, match=message):
        tm.matmul(**{"a": A, "b": B, "out": out} | changes)
    assert (out == 7).all()


def test_linear_speaks_of_x_and_w():
    with pytest.raises(ValueError, match=r"x has shape \(4, 6\) and w has shape \(6, 8\).*use matmul"):
        tm.linear(A, B)


@on("numpy", "torch-cpu")
def test_a_compact_operand_is_refused_where_an_array_must_be_dense(xp):
    w = xp.array(integers(32, 32), "float32")
    packed = tm.pack(w, "mxfp4")
    with pytest.raises(TypeError, match=r"^x has type Packed; pass a dense array, such as its to_dense"):
        tm.mlp(packed, w, w, activation="relu")
    with pytest.raises(TypeError, match=r"^c has type Packed; pass a dense array"):
        tm.linear(w, w, c=packed)


def test_out_must_be_writable():
    out = np.zeros((4, 8))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        tm.matmul(A, B, out=out)


@on("numpy", "torch-cpu")
def test_out_must_not_overlap_an_operand(xp):
    a = xp.array(integers(6, 6))
    with pytest.raises(ValueError, match="out shares memory with a"):
        tm.matmul(a, xp.array(integers(6, 6)), out=a)


def test_no_permitted_kernel():
    with tm.config.patch(deny="*"), pytest.raises(NotImplementedError, match="deny"):
        tm.matmul(A, B)


@on("torch-cpu", "jax-cpu")
def test_frameworks_do_not_mix(xp):
    with pytest.raises(TypeError, match=r"b has type numpy\.ndarray; pass an array of the same library as a"):
        tm.matmul(xp.array(A), B.astype("float16"))


@pytest.mark.gpu
@pytest.mark.parametrize("misplaced", ["b", "bias", "alpha", "out"])
def test_devices_do_not_mix(misplaced):
    values = {"a": A, "b": B, "bias": B[0], "alpha": [2], "out": A @ B}
    arguments = {
        name: FRAMEWORKS["torch-cpu" if name == misplaced else "torch-cuda"].array(value)
        for name, value in values.items()
    }
    with pytest.raises(ValueError, match=f"{misplaced} is on device cpu but a is on cuda:0"):
        tm.matmul(**arguments)


def test_oneapi_arrays_of_other_libraries_are_refused():
    class OnIntelGpu(np.ndarray):
        """Exports what a torch.xpu tensor does: DLPack's device type kDLOneAPI."""

        def __dlpack__(self, **_):
            capsule = super().__dlpack__()
            contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            tensor = contents(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            ctypes.c_int32.from_address(tensor + ctypes.sizeof(ctypes.c_void_p)).value = 14
            return capsule

    with pytest.raises(NotImplementedError, match=r"b is a oneAPI array.*pass a torch\.xpu tensor or a dpnp"):
        tm.matmul(A, B.view(OnIntelGpu))


@on("torch-cuda")
def test_float32_is_not_rounded_to_tf32_unasked(xp):
    a, b = xp.array(np.full((64, 64), 1 + 2**-14), "float32"), xp.array(np.eye(64), "float32")
    xp.check(tm.matmul(a, b), np.full((64, 64), 1 + 2**-14), "float32")


@on("jax-cpu")
def test_jax_has_no_out(xp):
    a, b = xp.array(A), xp.array(B)
    with pytest.raises(TypeError, match="out cannot be a JAX array"):
        tm.matmul(a, b, out=a @ b)
    with pytest.raises(TypeError, match="out cannot be a JAX array"):
        xp.module.jit(lambda x: tm.matmul(x, b, out=x))(a)
