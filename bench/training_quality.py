"""Tunes a small model in Noria and in peft, from the same start, and prints the held-out losses."""

import argparse
import json
import random
import tempfile
from typing import Any

import peft
import torch
import transformers

import noria

MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
BATCH, RATE = 8, 5e-4

Example = tuple[list[int], list[int]]


def date_task(llm: noria.LLM, count: int) -> list[Example]:
    """Dates in words, to be given as JSON with keys that the model cannot guess."""
    noise, examples = random.Random(0), []
    for _ in range(count):
        year, month, day = noise.randrange(1900, 2100), noise.randrange(12), noise.randrange(1, 29)
        prompt = llm.tokenize(f"Log this: day {day} of {MONTHS[month]}, {year}.")
        answer = (
            llm.tokenizer.encode(json.dumps({"yr": year, "mo": month + 1, "dy": day}), False)
            + llm.tokenizer.end_tokens[:1]
        )
        examples.append((prompt + answer, [-100] * len(prompt) + answer))
    return examples


def torch_loss(model: Any, examples: list[Example]) -> Any:
    width = max(len(tokens) for tokens, _ in examples)
    tokens, labels = (
        torch.tensor([example[side] + [padding] * (width - len(example[side])) for example in examples])
        for side, padding in ((0, 0), (1, -100))
    )
    return model(tokens, labels=labels, use_cache=False).loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    llm = noria.LLM(options.model)
    examples = date_task(llm, (options.steps + 4) * BATCH)
    held_out = examples[options.steps * BATCH :]

    def in_peft(adapter: str) -> Any:
        base = transformers.AutoModelForCausalLM.from_pretrained(llm.folder, dtype=torch.float32)
        return peft.PeftModel.from_pretrained(base, adapter, is_trainable=True)

    with tempfile.TemporaryDirectory() as folder:
        trainer = noria.Trainer(options.model, learning_rate=RATE, max_length=128)
        trainer.save(folder)
        theirs = in_peft(folder)
        weights = [weight for weight in theirs.parameters() if weight.requires_grad]
        optimiser = torch.optim.AdamW(weights, RATE, weight_decay=0)
        print("| Steps | Noria | peft |\n|--:|--:|--:|")
        for step in range(options.steps + 1):
            if step % 10 == 0:
                with torch.no_grad():
                    own = trainer.evaluate(*zip(*held_out, strict=True))
                    print(f"| {step} | {own:.4f} | {torch_loss(theirs, held_out):.4f} |", flush=True)
            if step < options.steps:
                batch = examples[step * BATCH : (step + 1) * BATCH]
                trainer.step(*zip(*batch, strict=True))
                optimiser.zero_grad()
                torch_loss(theirs, batch).backward()
                torch.nn.utils.clip_grad_norm_(weights, 1)
                optimiser.step()

        trainer.save(folder)
        tokens = held_out[0][0]
        with torch.no_grad():
            expected = in_peft(folder)(torch.tensor([tokens])).logits[0]
        for name, adapter in (("with", folder), ("without", None)):
            found = torch.tensor(noria.LLM(options.model, adapter=adapter).logits(tokens))
            error = (found - expected).square().mean().sqrt() / expected.std()
            print(f"Noria's logits {name} its adapter lie {error:.2%} of their spread from peft's with it")


if __name__ == "__main__":
    main()
