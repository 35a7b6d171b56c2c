"""Turns a published config into a checkpoint, and into the logits that transformers gives for it."""

import copy
import json
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch
import transformers
from safetensors.torch import save_file

from families.weights import randomise, widen_routing_margins
from support import Yardstick, edit_json, logits_of, narrow_type, some_tokens

# No size is a multiple of 16. The epsilon is large so that reading it from the wrong key shows.
EPSILON = 0.02
SIZES = {"vocab_size": 301, "hidden_size": 84, "num_attention_heads": 6, "num_hidden_layers": 2}
LLAMA_KEYS = SIZES | {
    "bos_token_id": 0,
    "eos_token_id": 1,
    "hidden_act": "silu",
    "intermediate_size": 131,
    "max_position_embeddings": 256,
    "num_key_value_heads": 2,
    "rms_norm_eps": EPSILON,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
}

# Published BF16 checkpoints keep these in F32.
ALWAYS_F32 = ("e_score_correction_bias", "A_log")


def named(model_type, architecture):
    return {"model_type": model_type, "architectures": [architecture]}


def without(config, *keys):
    return {key: value for key, value in config.items() if key not in keys}


def wrapped(model_type, architecture, text, vision, **keys):
    """A vision model's config, whose text half leaves it to the wrapper to say these things."""
    text = without(text, "architectures", "tie_word_embeddings", "torch_dtype")
    return named(model_type, architecture) | {"text_config": text, "vision_config": vision} | keys


@contextmanager
def one_thread():
    """On a busy machine, torch's threads make these thousands of tiny steps a hundred times slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Expected(Yardstick):
    """What `LLM(folder, **options).logits(tokens)` should give."""

    def __init__(self, model, tokens, options, narrow):
        super().__init__(logits_of(model, tokens), logits_of(cast(model, narrow), tokens))
        self.model = model
        self.tokens = tokens
        self.options = options


@dataclass(frozen=True)
class Case:
    config: dict
    # Steps from transformers' tensors to the published ones: see layouts.py.
    layout: tuple[Callable, ...] = ()
    # Gives the config for transformers, where that cannot be the published one.
    translate: Callable[[dict], dict] = dict
    # Hooks into the model what its class does not compute.
    adapt: Callable | None = None
    # See quantisers.py.
    quantiser: Callable | None = None
    # Where its settings go, if not at the top of config.json: "text_config", or a file's name.
    settings_in: str | None = None
    # If set, transformers writes the checkpoint, in its own spelling.
    save_options: dict | None = None
    shards: int = 1
    length: int = 150
    options: dict = field(default_factory=dict)

    def but(self, *removed, **changes):
        """The same case, with keys of its text model's config removed or changed."""
        text = without(self.config.get("text_config", self.config), *removed) | changes
        nested = "text_config" in self.config
        return replace(self, config=self.config | {"text_config": text} if nested else text)

    def oracle(self):
        settings = copy.deepcopy(self.translate(self.config))
        config = transformers.AutoConfig.for_model(**settings)
        sees = "vision_config" in settings
        auto = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
        # Only eager attention applies soft caps, and only eager experts run in every type on a CPU.
        model = auto.from_config(
            config, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
        )
        if self.adapt:
            self.adapt(model, self.config)
        return model.eval().requires_grad_(False)

    def write_settings(self, folder):
        settings = self.quantiser.config
        if self.settings_in is None:
            edit_json(folder / "config.json", quantization_config=settings)
        elif self.settings_in == "text_config":
            edit_json(folder / "config.json", **self.but(quantization_config=settings).config)
        else:
            edit_json(folder / self.settings_in, **without(settings, "quant_method"))

    @one_thread()
    def __call__(self, folder, dtype=torch.float32):
        torch.manual_seed(0)
        model = self.oracle()
        randomise(model, dtype)
        tokens = some_tokens(self.length, model.config.get_text_config().vocab_size)
        tensors = model.state_dict()
        for step in self.layout:
            tensors = step(tensors, model.config.get_text_config())
        packed = {}
        if self.quantiser:
            tensors, packed = self.quantiser(tensors)
        widen_routing_margins(model, tokens, dtype)

        if self.save_options:
            cast(model, dtype).save_pretrained(folder, **self.save_options)
        else:
            typed = {name: t if name.endswith(ALWAYS_F32) else t.to(dtype) for name, t in tensors.items()}
            write_checkpoint(folder, self.config, typed | packed, self.shards)
        if self.quantiser:
            self.write_settings(folder)
        if not (self.quantiser and self.quantiser.rounds_inputs):
            return Expected(model, tokens, self.options, narrow_type(dtype))
        # Whatever the other tensors are, Noria may round what meets a quantised weight to BF16 or to 8 bits.
        expected = Expected(model, tokens, self.options, torch.bfloat16)
        expected.tolerance *= self.quantiser.allowance
        return expected


def cast(model, dtype):
    """A copy in another type. `model.to` would round RoPE's frequencies too, which loading does not."""
    model = copy.deepcopy(model)
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    return model


def write_checkpoint(folder, config, tensors, shards):
    """Deals the tensors out in turn, which parts each weight from its scale if there are several shards."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    files = [f"model-{index + 1:05}-of-{shards:05}.safetensors" for index in range(shards)]
    files = files if shards > 1 else ["model.safetensors"]
    places = {name: files[index % shards] for index, name in enumerate(sorted(tensors))}
    for file in files:
        shard = {name: tensors[name].contiguous().clone() for name in places if places[name] == file}
        save_file(shard, folder / file, {"format": "pt"})
    if shards > 1:
        index = {"metadata": {}, "weight_map": places}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
