"""Gradients, losses and tuned logits of every family and format, against PyTorch with peft."""

import numpy as np
import pytest
import torch
import transformers

import adapters
from adapters import batch_of, noria_gradients, random_adapter, torch_gradients, worst_error
from families import CASES, PUBLISHED, QUANTISED
from ggufs.cases import GGUF_CASES
from noria import LLM, Trainer
from support import logits_of, reference_model, save_model, some_tokens


def oracle(case, expected, adapter):
    """A tuned model, and its trainable matrices."""
    if case.config["model_type"] in ("qwen", "baichuan", "internlm2", "chatglm"):
        tuned = adapters.Merged(case, expected.model, adapter)
        factors = tuned.factors
    else:
        tuned = adapters.with_peft(expected.model, adapter)
        factors = adapters.factors_of(tuned)
    if "context" in expected.options:
        tuned.length = len(expected.tokens)
    return tuned, factors


def spread_for(expected):
    """An adapter that moved tokens across a tie between experts would leave rounding to choose."""
    return (
        0.01 if any(type(module).__name__.endswith("Router") for module in expected.model.modules()) else 0.1
    )


@pytest.fixture(scope="module", params=PUBLISHED)
def written(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("case")
    expected = CASES[request.param](folder / "model")
    adapter = random_adapter(folder / "model", folder / "adapter", spread_for(expected), **expected.options)
    return request.param, folder / "model", expected, adapter


def test_gradients_match(written, tmp_path):
    name, model, expected, adapter = written
    batch = batch_of(expected.tokens)
    loss, gradients = torch_gradients(*oracle(CASES[name], expected, adapter), *batch)
    own_loss, own = noria_gradients(model, adapter, tmp_path, *batch, **expected.options)
    assert own_loss == pytest.approx(loss, rel=2e-4)
    assert worst_error(own, gradients) < 0.005  # KV has 16 bits.


def test_twenty_steps_match(written):
    name, model, expected, adapter = written
    batches = [batch_of(expected.tokens[step % 3 : step % 3 + 40]) for step in range(20)]
    rates = {"learning_rate": 2e-3, "weight_decay": 0.1}
    losses = adapters.torch_losses(*oracle(CASES[name], expected, adapter), batches, **rates)
    trainer = Trainer(model, adapter=adapter, **rates, **expected.options)
    assert losses[-1] < losses[0] - 0.5
    np.testing.assert_allclose([trainer.step(*batch) for batch in batches], losses, rtol=0.01)


def test_tuned_logits_match(written):
    name, model, expected, adapter = written
    tuned = logits_of(oracle(CASES[name], expected, adapter)[0], expected.tokens)
    found = LLM(model, adapter=adapter, **expected.options).logits(expected.tokens)
    assert np.abs(found - tuned).max() < np.abs(expected.logits - tuned).max() / 10


def test_bits_ignore_threads_and_micro_batches(written, tmp_path):
    _, model, expected, adapter = written
    rows = [
        expected.tokens[first : first + length]
        for first, length in [(0, 19), (3, 2), (1, 18), (5, 4), (2, 11)]
    ]
    results = [
        noria_gradients(
            model, adapter, tmp_path, rows, rows, threads=threads, pass_rows=most, **expected.options
        )
        for threads, most in [(2, None), (1, 1), (3, 33)]
    ]
    for loss, gradients in results[1:]:
        assert loss == results[0][0] and worst_error(gradients, results[0][1]) == 0


@pytest.mark.parametrize("name", QUANTISED)
def test_gradients_through_each_format(name, tmp_path):
    model = tmp_path / "model"
    expected = CASES[name](model)
    adapter = random_adapter(model, tmp_path / "adapter", spread_for(expected))
    batch = batch_of(expected.tokens[:70])
    gradients = torch_gradients(*oracle(CASES[name], expected, adapter), *batch)[1]
    assert worst_error(noria_gradients(model, adapter, tmp_path, *batch)[1], gradients) < 0.05


def as_in_gguf(case, expected):
    """These files hold another class than their source: ChatGLM as GLM, and a text half by itself."""
    if case.config["model_type"] in ("gemma3", "mistral3", "qwen3_5", "qwen3_5_moe"):
        whole = expected.model
        with torch.device("meta"):
            expected.model = transformers.AutoModelForCausalLM.from_config(whole.config.text_config)
        expected.model.model, expected.model.lm_head = whole.model.language_model, whole.lm_head
    return case.but(model_type="glm") if case.config["model_type"] == "chatglm" else case


@pytest.mark.parametrize("name", GGUF_CASES)
def test_gguf_takes_and_gives_pefts_layout(name, tmp_path):
    model = tmp_path / "model.gguf"
    case = GGUF_CASES[name]
    expected = case(model)
    adapter = random_adapter(model, tmp_path / "adapter", spread_for(expected), **expected.options)
    batch = batch_of(expected.tokens[:70])
    wanted = adapters.torch_gradients(*oracle(as_in_gguf(case.case, expected), expected, adapter), *batch)[1]
    assert (
        worst_error(noria_gradients(model, adapter, tmp_path, *batch, **expected.options)[1], wanted) < 0.005
    )


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 0.005), (torch.float16, 0.005), (torch.bfloat16, 0.04)]
)
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_each_instruction_set(tmp_path, each_instruction_set, family, dtype, tolerance):
    model = save_model(tmp_path / "model", family, dtype, vocab_size=5000)
    adapter = random_adapter(model, tmp_path / "adapter", rank=17)
    tuned = adapters.with_peft(reference_model(model), adapter)
    batch = batch_of(some_tokens(150, 5000))
    gradients = torch_gradients(tuned, adapters.factors_of(tuned), *batch)[1]
    assert worst_error(noria_gradients(model, adapter, tmp_path, *batch)[1], gradients) < tolerance
