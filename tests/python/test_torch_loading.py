"""from_checkpoint(): a quantised checkpoint, into a model of the user's own."""

import json

import pytest

import tilemul as tm
from support import FRAMEWORKS, integers, on

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")
nn = torch.nn

CPU = FRAMEWORKS["torch-cpu"]


class Tiny(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.fc, self.lm_head = (
            nn.Embedding(5, 32),
            nn.Linear(32, 32),
            nn.Linear(32, 5, False),
        )
        self.lm_head.weight = self.embedding.weight
        self.register_buffer("factor", torch.tensor(2.0), persistent=False)
        self.was_built_empty = self.fc.weight.is_meta

    def forward(self, tokens):
        return self.lm_head(self.fc(self.embedding(tokens))) * self.factor


def write_tiny(folder, **changes):
    tensors = {
        "embedding.weight": CPU.array(integers(5, 32)),
        "fc.weight": CPU.array(integers(32, 32), "float8_e4m3fn"),
        "fc.weight_scale": torch.tensor(0.5),
        "fc.input_scale": torch.tensor(9.0),
        "fc.bias": CPU.array(integers(32)),
    }
    tensors = {name: tensor for name, tensor in (tensors | changes).items() if tensor is not None}
    safetensors_torch.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"quantization_config": {"quant_method": "fp8"}}))
    return folder


@on("torch-cpu", "torch-cuda")
def test_from_checkpoint(xp, tmp_path):
    model = tm.torch.from_checkpoint(Tiny, write_tiny(tmp_path), device=xp.device)
    assert model.was_built_empty
    assert model.lm_head.weight is model.embedding.weight
    hidden = integers(5, 32) @ integers(32, 32).T / 2 + integers(32)
    xp.check(model(torch.arange(5, device=xp.device)), 2 * hidden @ integers(5, 32).T, "float32")


def test_tied_layers_that_differ_in_the_checkpoint_are_untied(tmp_path):
    model = tm.torch.from_checkpoint(Tiny, write_tiny(tmp_path, **{"lm_head.weight": torch.ones(5, 32)}))
    CPU.check(model.embedding.weight.data, integers(5, 32), "float32")
    assert (model.lm_head.weight == 1).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fc.bias": None}, r"lacks the tensor fc\.bias"),
        ({"act.scales": torch.ones(1)}, r"act\.scales, but the model has no place"),
        ({"fc.bias": torch.ones(1)}, r"fc\.bias has shape \[1\]"),
        ({"fc.weight": torch.ones(8, 32).to(torch.float8_e4m3fn)}, r"fc\.weight has shape \[8, 32\]"),
    ],
)
def test_a_checkpoint_of_another_model_is_refused(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        tm.torch.from_checkpoint(Tiny, write_tiny(tmp_path, **changes))
