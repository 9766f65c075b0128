"""Trains a small Llama on the bytes of Python's language reference, in bfloat16 and in FP8.

All runs have the same first weights and the same batches. Usage: python fp8_training.py [STEPS]
"""

import sys
from pydoc_data.topics import topics

import torch
import transformers

import tilemul.torch

SEQUENCES, LENGTH, PEAK_RATE = 4, 64, 3e-3


def train(recipe: str | None, steps: int, device: str) -> list[float]:
    """The loss of each step, on a batch that the model has not yet learnt from."""
    torch.manual_seed(0)
    shape = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=256, **shape)).to(device)
    if recipe is not None:
        tilemul.torch.convert(model, recipe)

    text = torch.tensor(list("".join(topics.values()).encode()))
    sequences = text[: len(text) // LENGTH * LENGTH].view(-1, LENGTH)
    batches = sequences[torch.randperm(len(sequences))].to(device).split(SEQUENCES)
    optimiser = torch.optim.AdamW(model.parameters(), PEAK_RATE, fused=True)
    losses = []
    for step in range(steps):
        tokens = batches[step % len(batches)]
        optimiser.param_groups[0]["lr"] = PEAK_RATE * min((step + 1) / 10, 1 - step / steps)
        # Without enable(), PyTorch's bfloat16 multiplies are very slow on some CPUs.
        with tilemul.torch.enable([device]):
            with torch.autocast(device, torch.bfloat16):
                loss = model(tokens, labels=tokens, use_cache=False).loss
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    print("The mean loss over each fifth of the steps:")
    for name in (None, "fp8_training", "fp8_training_fast"):
        fifths = torch.tensor(train(name, count, "cuda" if torch.cuda.is_available() else "cpu")).chunk(5)
        print(f"{name or 'bfloat16':>17}", *(f"{each.mean():.3f}" for each in fifths), flush=True)
