"""Random weights under which every part of a model shows in its logits, and rounding does not."""

import re

import torch
from torch.overrides import TorchFunctionMode

# Mean and spread. The decays let a DeltaNet head remember for anything from one token to all of them.
SPECIAL = {
    "A_log": (-2.5, 1.5),
    "dt_bias": (0, 1),
    "conv1d.weight": (0, 0.5),
    "sinks": (2, 1.5),
    "bias": (0, 0.2),
}

# How far each token stays from another choice of experts, in units of a router's input, which is about 1
# an element. A run in BF16 is off by about 0.01 there.
MARGIN = 0.15


def randomise(model, dtype):
    """Leaves values that `dtype` holds exactly."""
    config = model.config.get_text_config()
    input_major = config.model_type in ("gpt_oss", "llama4_text")
    routing_biases = [item for item in model.named_buffers() if item[0].endswith("correction_bias")]
    for name, weight in [*model.named_parameters(), *routing_biases]:
        if ending := next(filter(name.endswith, SPECIAL), None):
            weight.normal_(*SPECIAL[ending])
        elif weight.ndim == 1:
            weight += 0.2 * torch.randn_like(weight)  # A norm starts at 1, or at 0 if it adds 1 itself.
        elif "embed_tokens" in name and not model.config.tie_word_embeddings:
            weight.normal_()  # If the first layer drowned it, rounding would grow, and the tolerance too.
        else:
            inputs = weight.shape[1 if input_major and weight.ndim == 3 else -1]
            inputs = len(weight) if config.model_type == "gpt2" and ".c_" in name else inputs
            weight.normal_(0, inputs**-0.5)
        if config.model_type == "gpt_oss" and (expert := re.search(r"(gate_up|down)_proj$", name)):
            weight *= 4 if expert[1] == "gate_up" else 0.1  # So that activations reach their limit of 7.
        weight.copy_(weight.to(dtype))


class Gaps(TorchFunctionMode):
    """Records, for each top-k among a token's experts or groups, the lead of the last one chosen."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (torch.topk, torch.Tensor.topk) and args[0].ndim == 2:
            chosen = result[1].shape[1]
            if chosen < args[0].shape[1]:
                ranked = args[0].sort(descending=True).values
                self.found.append(ranked[:, chosen - 1] - ranked[:, chosen])
        return result


def margins(router, rows):
    with Gaps() as gaps:
        router.forward(rows)
    slopes = [torch.autograd.grad(gap.sum(), rows, retain_graph=True)[0].norm(dim=1) for gap in gaps.found]
    return torch.cat([gap / slope for gap, slope in zip(gaps.found, slopes, strict=True)])


@torch.enable_grad()
def train_router(router, rows):
    rows = rows.flatten(end_dim=-2).clone().requires_grad_()
    optimiser = torch.optim.Adam([router.weight.requires_grad_()], lr=0.004)
    for _ in range(500):
        found = margins(router, rows)
        if found.min() > MARGIN:
            router.weight.requires_grad_(False)
            return
        optimiser.zero_grad()
        (1.5 * MARGIN - found).relu().square().sum().backward()
        optimiser.step()
    raise AssertionError(f"a token is still {found.min():.3f} from a tie between experts")


def widen_routing_margins(model, tokens, dtype):
    """Nudges each router, first to last, until none of these tokens is near a tie.

    At a tie, rounding picks the expert, and the jump spreads through attention to every later row. That
    would fail a correct engine, or, if it befell the 16-bit run, make the tolerance pass a wrong one.
    """

    def settle(router, inputs):
        train_router(router, inputs[0])
        router.weight.copy_(router.weight.to(dtype))

    routers = [module for module in model.modules() if type(module).__name__.endswith("Router")]
    hooks = [router.register_forward_pre_hook(settle) for router in routers]
    if hooks:
        model(torch.tensor([tokens]), use_cache=False)
    for hook in hooks:
        hook.remove()
