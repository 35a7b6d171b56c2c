"""Builds tiny checkpoints with transformers, and runs the installed command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers

ROOT = Path(__file__).parents[2]
NORIA = [sys.executable, "-m", "noria"]

TINY_LLAMA = {
    "vocab_size": 301,
    "hidden_size": 78,
    "intermediate_size": 131,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 22,
    "max_position_embeddings": 256,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
TINY_GPT2 = {"vocab_size": 301, "n_embd": 69, "n_head": 3, "n_layer": 2, "n_inner": 277, "n_positions": 256}
TINY_GPT2 |= {"bos_token_id": 0, "eos_token_id": 1}

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}\n"
    "  {% if m.role == 'tool' %}{{ raise_exception('no tools here') }}{% endif %}\n"
    "[{{ m.role }}] {{ m.content | trim }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)


def save_model(folder, family="llama", dtype=torch.float32, shard_size="1GB", **settings):
    """Saves a model whose norms and biases are random too, and whose attention is far from uniform."""
    torch.manual_seed(0)
    tiny = {"llama": TINY_LLAMA, "gpt2": TINY_GPT2}[family]
    config = transformers.AutoConfig.for_model(family, **(tiny | settings))
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim == 2:
                weight.normal_(0, 1.2 / config.hidden_size**0.5)
            else:
                weight.normal_(0 if name.endswith("bias") else 1, 0.2)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    return Path(folder)


def save_byte_tokenizer(folder, template=CHAT_TEMPLATE):
    """One token for each byte, and a start token that is added by default, as Llama 3's is."""
    symbols = ["<s>", "</s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({text: i for i, text in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    ).save_pretrained(folder)


def edit_json(path, remove=(), **changes):
    content = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps({key: value for key, value in content.items() if key not in remove} | changes))


def reference_model(folder, dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def narrow_type(stored):
    """Noria's narrowest type is BF16 for a BF16 model, and otherwise the F16 of the KV cache."""
    return torch.bfloat16 if stored == torch.bfloat16 else torch.float16


@torch.no_grad()
def logits_of(model, token_ids):
    return model(torch.tensor([token_ids]), use_cache=False).logits[0].float().numpy()


def log_softmax(logits):
    return torch.log_softmax(torch.tensor(logits, dtype=torch.float64), -1).numpy()


class Yardstick:
    """transformers' logits in F32. The tolerance is how far its own run in 16 bits lies from them."""

    def __init__(self, logits, rounded):
        self.logits = logits
        self.tolerance = self._error(rounded)

    def _error(self, logits):
        """The worst row's error, as a share of the spread of its logits."""
        return float(np.max(np.sqrt(np.mean((logits - self.logits) ** 2, axis=1)) / self.logits.std(axis=1)))

    def tolerances_from(self, logits):
        return self._error(logits) / self.tolerance


class Reference(Yardstick):
    """For a folder that transformers can load."""

    def __init__(self, folder, token_ids, stored=torch.float32):
        types = (torch.float32, narrow_type(stored))
        super().__init__(*(logits_of(reference_model(folder, dtype), token_ids) for dtype in types))


def some_tokens(count, vocabulary=301):
    return np.random.default_rng(count).integers(2, vocabulary, count).tolist()


def run_noria(*arguments, stdin=b"", **environment):
    done = subprocess.run(
        [*NORIA, *(part if isinstance(part, bytes) else str(part) for part in arguments)],
        input=stdin,
        capture_output=True,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        timeout=300,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


def run_python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


def json_from(*arguments, **options):
    done = run_noria(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_refused(done, *phrases):
    """The command failed with one short line that says each of these."""
    assert done.returncode == 1, done.stderr
    message = done.stderr.splitlines()[-1]
    assert message.startswith("noria: ") and len(message) < 500 and "Traceback" not in done.stderr
    for phrase in phrases:
        assert phrase in message
