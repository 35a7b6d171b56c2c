"""Times LoRA training: against peak arithmetic, against PyTorch with peft, and at the least memory."""

import argparse
import json
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from checkpoints import write_safetensors
from run import run_for_json
from shapes import SHAPES

SMALL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ROW_TOKENS = 512
CHOICES = ("8b", "peft", "70b")

Rows = list[list[int]]


def _peak_memory() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) << 10


def _time_steps(step: Callable[[Rows], object], rows: int, steps: int) -> list[float]:
    noise, seconds = random.Random(0), []
    for _ in range(steps):
        batch = [noise.choices(range(30000), k=ROW_TOKENS + 1) for _ in range(rows)]
        start = time.perf_counter()
        step(batch)
        seconds.append(time.perf_counter() - start)
    return seconds


def with_noria(model: str, rows: int, steps: int, **options: Any) -> dict[str, Any]:
    from noria import Trainer, _core

    trainer = Trainer(
        model, max_length=ROW_TOKENS + 1, step_tokens=rows * ROW_TOKENS, device="cpu", **options
    )
    before = _core.measure_arithmetic("BF16", _core.thread_count(), 1)
    seconds = statistics.median(_time_steps(trainer.step, rows, steps)[-max(steps - 1, 1) :])
    peak = (before + _core.measure_arithmetic("BF16", _core.thread_count(), 1)) / 2
    assert trainer.last is not None
    share = trainer.last.operations / seconds / peak
    return {"seconds": seconds, "share": share, "read": trainer.last.bytes_read, "memory": _peak_memory()}


def with_peft(model: str, rows: int, steps: int, dtype: str) -> dict[str, Any]:
    import peft
    import torch
    import transformers

    base = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=getattr(torch, dtype))
    base.gradient_checkpointing_enable({"use_reentrant": False})
    tuned = peft.get_peft_model(
        base, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    ).train()
    weights = [weight for weight in tuned.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, 2e-4, weight_decay=0, fused=True)

    def step(batch: Rows) -> None:
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"):
            loss = tuned(torch.tensor(batch), labels=torch.tensor(batch), use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimiser.step()

    return {"seconds": statistics.median(_time_steps(step, rows, steps)[1:]), "memory": _peak_memory()}


def report(work: Path, name: str, engine: str, model: object, rows: int, steps: int, **options: Any) -> None:
    """Each case has a process of its own, for its peak memory."""
    request = json.dumps([engine, [str(model), rows, steps], options])
    found = run_for_json([sys.executable, __file__, work, "--case", request], work / "log.txt")
    figures = [
        f"{rows * ROW_TOKENS / found['seconds']:.1f}",
        f"{found['share']:.0%}" if "share" in found else "",
        f"{found['read'] / 2**30:.1f}" if "read" in found else "",
        f"{found['memory'] / 2**30:.2f}",
    ]
    print(f"| {name} | {' | '.join(figures)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="as for run.py")
    parser.add_argument("--only", nargs="+", choices=CHOICES, default=CHOICES)
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    work, models = options.work, options.work / "models"
    if options.case:
        engine, arguments, keywords = json.loads(options.case)
        print(json.dumps((with_noria if engine == "noria" else with_peft)(*arguments, **keywords)))
        return

    print("| Case | Tokens/s | Of peak | GiB read a step | Peak GiB |\n|---|--:|--:|--:|--:|")
    if "8b" in options.only:
        report(work, "8B in 4G", "noria", write_safetensors(models / "8b", SHAPES["8b"]), 2, 2, memory="4G")
    if "peft" in options.only:
        report(work, "360M, Noria", "noria", SMALL_MODEL, 2, 4)
        for dtype in ("bfloat16", "float32"):
            report(work, f"360M, peft in {dtype}", "peft", SMALL_MODEL, 2, 4, dtype=dtype)
    if "70b" in options.only:
        model = write_safetensors(models / "70b-3", SHAPES["70b"] | {"num_hidden_layers": 3})
        # The other 77 layers' weights of the adapter, as floats, are taken from the budget.
        report(work, "3 layers of 70B in 4G", "noria", model, 2, 2, memory=(4 << 30) - 77 * 10_354_688)


if __name__ == "__main__":
    main()
