"""LoRA as PyTorch and peft do it, and ways to look into Noria's."""

import copy
import json
import warnings

import peft
import torch
from safetensors.torch import load_file, save_file

from families.case import one_thread
from noria import Trainer

WEIGHTS = "adapter_model.safetensors"


def random_adapter(model, folder, spread=0.1, **options):
    """One that Noria began, with values in B too. Without those, A has no gradient."""
    Trainer(model, **{"rank": 5, "alpha": 7, "max_length": 16} | options).save(folder)
    tensors = load_file(folder / WEIGHTS)
    generator = torch.Generator().manual_seed(1)
    for name in sorted(tensors):
        if "lora_B" in name:
            tensors[name].normal_(0, spread, generator=generator)
    save_file(tensors, folder / WEIGHTS, {"format": "pt"})
    return folder


def with_peft(model, adapter):
    """peft only warns of weights that it cannot place."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Found missing adapter keys")
        tuned = peft.PeftModel.from_pretrained(copy.deepcopy(model), adapter, is_trainable=True).eval()
    assert factors_of(tuned).keys() == load_file(adapter / WEIGHTS).keys()
    return tuned


def factors_of(tuned):
    return {
        name.replace(".default", ""): value for name, value in tuned.named_parameters() if value.requires_grad
    }


class Merged:
    """For checkpoints whose projections transformers has only in another arrangement."""

    def __init__(self, case, model, adapter):
        self.model = model
        self.factors = {name: value.requires_grad_() for name, value in load_file(adapter / WEIGHTS).items()}
        config = json.loads((adapter / "adapter_config.json").read_text())
        self.scale = config["lora_alpha"] / config["r"]
        self.state = dict(model.named_parameters())
        self.flat = torch.cat([value.flatten() for value in self.state.values()])
        self.places = self.unflatten(torch.arange(len(self.flat), dtype=torch.float64))
        for step in case.layout:
            self.places = step(self.places, model.config)

    def unflatten(self, flat):
        parts = flat.split([value.numel() for value in self.state.values()])
        return {
            name: part.view(value.shape)
            for (name, value), part in zip(self.state.items(), parts, strict=True)
        }

    def __call__(self, *arguments, **options):
        flat = self.flat
        for name in [name for name in self.factors if "lora_A" in name]:
            change = self.scale * self.factors[name.replace("lora_A", "lora_B")] @ self.factors[name]
            places = self.places[name.removeprefix("base_model.model.").replace(".lora_A", "")]
            flat = flat.index_add(0, places.flatten().long(), change.flatten())
        return torch.func.functional_call(self.model, self.unflatten(flat), arguments, options)


def mean_loss(tuned, rows, labels):
    """Rows are padded to `tuned.length`, if it has one, for the kinds of RoPE that follow the length."""
    padded = [row + [0] * (getattr(tuned, "length", 0) - len(row)) for row in rows]
    logits = torch.cat(
        [
            tuned(torch.tensor([whole]), use_cache=False).logits[0, : len(row) - 1]
            for row, whole in zip(rows, padded, strict=True)
        ]
    )
    return torch.nn.functional.cross_entropy(
        logits, torch.tensor([label for row in labels for label in row[1:]])
    )


@one_thread()
def torch_gradients(tuned, factors, rows, labels):
    loss = mean_loss(tuned, rows, labels)
    return loss.item(), dict(zip(factors, torch.autograd.grad(loss, list(factors.values())), strict=True))


@one_thread()
def torch_losses(tuned, factors, batches, learning_rate, weight_decay=0.0, clip=1.0):
    optimiser = torch.optim.AdamW(factors.values(), learning_rate, weight_decay=weight_decay)
    losses = []
    for rows, labels in batches:
        optimiser.zero_grad()
        loss = mean_loss(tuned, rows, labels)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(factors.values(), clip)
        optimiser.step()
        losses.append(loss.item())
    return losses


def saved_gradients(folder):
    """After one step without clipping, AdamW's mean is a tenth of the gradient."""
    moments = load_file(folder / "optimizer.safetensors")
    return {
        name.removesuffix(".exp_avg"): 10 * value
        for name, value in moments.items()
        if name.endswith(".exp_avg")
    }


def noria_gradients(model, adapter, folder, rows, labels, **options):
    trainer = Trainer(model, adapter=adapter, clip=0, max_length=max(map(len, rows)), **options)
    loss = trainer.step(rows, labels)
    trainer.save(folder, optimizer=True)
    return loss, saved_gradients(folder)


def worst_error(found, expected):
    """Of any matrix, as a share of its size."""
    assert found.keys() == expected.keys()
    return max(float((found[name] - value).norm() / value.norm()) for name, value in expected.items())


def batch_of(tokens):
    """Rows of several lengths. The first has a prompt and gaps that do not count; the last has one label."""
    rows = [tokens, tokens[: len(tokens) // 3], tokens[:2]]
    labels = [
        [-100 if index < 7 or index % 11 == 0 else token for index, token in enumerate(tokens)],
        *rows[1:],
    ]
    return rows, labels
