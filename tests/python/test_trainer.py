"""Training a step at a time."""

import numpy as np
import pytest
import torch

import adapters
from adapters import WEIGHTS
from noria import LLM, DivergedError, NoriaError, Trainer
from support import reference_model, some_tokens

ROWS = [some_tokens(30), some_tokens(12)]


def test_a_new_adapter_changes_nothing(tiny, tmp_path):
    trainer = Trainer(tiny)
    trainer.save(tmp_path)
    np.testing.assert_array_equal(LLM(tiny, adapter=tmp_path).logits(ROWS[0]), LLM(tiny).logits(ROWS[0]))
    theirs = reference_model(tiny)(torch.tensor(ROWS[:1]), labels=torch.tensor(ROWS[:1])).loss.item()
    assert trainer.evaluate(ROWS[0]) == pytest.approx(theirs, rel=1e-3)
    assert trainer.steps == 0 and trainer.last.labels == 29


def test_padding_and_kinds_of_array_change_nothing(tiny):
    trainer = Trainer(tiny)
    padded, mask = [ROWS[0], [0] * 18 + ROWS[1]], [[1] * 30, [0] * 18 + [1] * 12]
    for kind in (list, np.array, torch.tensor):
        assert trainer.evaluate(kind(padded), attention_mask=kind(mask)) == trainer.evaluate(ROWS)


def test_a_saved_state_goes_on_to_the_same_bits(tiny, tmp_path):
    first, second = Trainer(tiny, seed=3), Trainer(tiny, seed=4, threads=1)
    first.step(ROWS)
    first.save(tmp_path / "state", optimizer=True)
    second.load(tmp_path / "state")
    for trainer, name in ((first, "a"), (second, "b")):
        trainer.step(ROWS)
        trainer.save(tmp_path / name)
    assert (
        second.steps == 2
        and (tmp_path / "a" / WEIGHTS).read_bytes() == (tmp_path / "b" / WEIGHTS).read_bytes()
    )
    with pytest.raises(NoriaError, match=r"with the shape \[3,78\]"):
        Trainer(tiny, rank=3).load(tmp_path / "state")


def test_a_step_that_is_stopped_changes_nothing(medium):
    shares = []

    def stop_late(share):
        shares.append(share)
        if share > 0.5 and stopping:
            raise KeyboardInterrupt

    rows, stopping = [some_tokens(400)] * 3, True
    stopped, calm = Trainer(medium, max_length=400, on_progress=stop_late), Trainer(medium, max_length=400)
    with pytest.raises(KeyboardInterrupt):
        stopped.step(rows)
    assert shares == sorted(shares) and stopped.steps == 0
    stopping = False
    assert [stopped.step(ROWS) for _ in range(2)] == [calm.step(ROWS) for _ in range(2)]


def test_a_loss_that_is_not_finite_makes_no_update(tiny, tmp_path):
    trainer = Trainer(tiny, adapter=adapters.random_adapter(tiny, tmp_path, spread=1e30))
    with pytest.raises(DivergedError, match="the loss is not finite"):
        trainer.step(ROWS)
    assert trainer.steps == 0


def test_targets(tiny, tmp_path):
    Trainer(tiny, targets="q_proj, layers.1.mlp.up_proj", rank=2).save(tmp_path)
    names = adapters.factors_of(adapters.with_peft(reference_model(tiny), tmp_path))
    assert sorted({name.split(".", 4)[4].partition(".lora")[0] for name in names}) == [
        "0.self_attn.q_proj",
        "1.mlp.up_proj",
        "1.self_attn.q_proj",
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"targets": ["query"]}, "no projection called 'query' .* it has down_proj, gate_proj"),
        ({"targets": []}, "targets must be names"),
        ({"rank": 0}, "rank must be"),
        ({"rank": 5000}, "rank must be from 1 to 1024"),
        ({"alpha": 0}, "alpha must be above 0"),
        ({"clip": -1}, "clip must be 0 or more"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"max_length": 10**6}, "from 2 to 32768"),
        ({"memory": "50M"}, "too small to train this model on rows of 256 tokens; the least that will do is"),
    ],
)
def test_bad_options(tiny, options, cause):
    with pytest.raises(NoriaError, match=cause):
        Trainer(tiny, **options)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([5],), "no token to learn"),
        (([5, 6], [-100, -100]), "no token to learn"),
        (([5, 301],), "token id 301 is outside"),
        (([5, 6], [5, 400]), "token id 400 is outside"),
        (([5, 6], [5]), "must have the shape"),
        ((some_tokens(21),), "21 tokens, more than the max_length of 20"),
        (("text",), "expected token ids"),
    ],
)
def test_bad_steps(tiny, arguments, cause):
    with pytest.raises(NoriaError, match=cause):
        Trainer(tiny, max_length=20).step(*arguments)
