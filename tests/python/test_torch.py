"""What is special about PyTorch's tensors: gradients, versions, lazy negation, and those with no memory."""

import pytest

import tilemul as tm


@pytest.fixture
def arguments(torch):
    shapes = {"a": (4, 6), "b": (6, 8), "bias": (8,), "c": (4, 8), "alpha": (), "out": (4, 8)}
    return {name: torch.ones(shape) for name, shape in shapes.items()}


@pytest.mark.parametrize("name", ["a", "b", "bias", "c", "alpha"])
def test_a_gradient_is_recorded_in_grad_mode_only(torch, arguments, name):
    arguments[name] = torch.nn.Parameter(arguments[name])
    with torch.no_grad():
        assert not tm.matmul(**arguments).requires_grad
    assert tm.matmul(**arguments).requires_grad
    assert (arguments["out"] == 8).all()


def test_a_conversion_refuses_a_gradient(torch):
    with pytest.raises(RuntimeError, match=r"^w requires a gradient.*no_grad"):
        tm.pack(torch.ones(4, 32, requires_grad=True), "int4")


def test_inference_mode(torch):
    layer = torch.nn.Linear(6, 8)
    with torch.inference_mode():
        x = torch.randn(4, 6)
        y = tm.linear(x, layer.weight, layer.bias)
        assert y.is_inference()
        torch.testing.assert_close(tm.linear(x, layer.weight, layer.bias, out=y), layer(x))


def test_autograd_notices_that_out_was_overwritten(torch, arguments):
    loss = (torch.ones(4, 8, requires_grad=True) * arguments["out"]).sum()
    tm.matmul(**arguments)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_result_is_an_ordinary_tensor(arguments):
    y = tm.matmul(arguments["a"], arguments["b"])
    assert y.is_contiguous()
    assert y.untyped_storage().resizable()


def test_lazy_negation(torch):
    def negated(rows, columns):
        view = torch.full((rows, columns), 1j).conj().imag
        assert view.is_neg()
        return view

    assert (tm.matmul(negated(4, 6), torch.ones(6, 8)) == -6).all()
    with pytest.raises(ValueError, match="out is a lazily negated view"):
        tm.matmul(torch.ones(4, 6), torch.ones(6, 8), out=negated(4, 8))


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda a: a.to_sparse(), "layout torch.sparse_coo"),
        (lambda a: a.bool(), "a has dtype torch.bool"),
    ],
)
def test_tensors_that_cannot_be_multiplied(arguments, convert, message):
    with pytest.raises(TypeError, match=message):
        tm.matmul(convert(arguments["a"]), arguments["b"])


def test_vmap_is_refused(torch):
    with pytest.raises(TypeError, match=r"outside torch\.func"):
        torch.vmap(tm.matmul)(torch.ones(2, 4, 6), torch.ones(2, 6, 8))


def test_freed_storage_is_refused(arguments):
    arguments["b"].untyped_storage().resize_(0)
    with pytest.raises((TypeError, ValueError), match=r"^b "):
        tm.matmul(arguments["a"], arguments["b"])


def test_a_subclass_sees_a_multiply_and_is_refused_by_a_conversion(torch, arguments):
    class Tagged(torch.Tensor):
        pass

    class Redefining(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, operator, *_):
            raise NotImplementedError(str(operator))

    a, b = arguments["a"], arguments["b"]
    assert (tm.matmul(a.as_subclass(Tagged), b) == 6).all()
    redefining = torch.Tensor._make_subclass(Redefining, b)
    with pytest.raises(NotImplementedError, match=r"tilemul\.matmul"):
        tm.matmul(a, redefining)
    with pytest.raises(TypeError, match="w is a Redefining"):
        tm.prune(redefining)
