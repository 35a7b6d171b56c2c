import itertools
import json
import random
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from noria import _core
from noria._core import NoriaError, format_size
from noria.cli import options
from noria.cli.report import table
from noria.compression import prepare
from noria.llm import LLM
from noria.multiplex import MOST_OPEN_STREAMS
from noria.settings import INTERPRETER_BYTES, EngineSettings, whole_number
from noria.sizes import MiB, parse_size
from noria.speed import (
    LARGEST_PROBE_BUFFER,
    CardLimits,
    describe_card,
    describe_rate,
    expert_hit_rate,
    mean_of,
    measure_limits,
    measure_machine,
    pass_seconds,
)

SHORT_PROMPT = 8
WARM_UP_PASSES = 24
LIMIT_SECONDS = 2.0
LEAST_PROBE_BUFFER = 64 * MiB


@options.shared(without=["draft"])
def bench(
    model: Annotated[str | None, Argument(metavar="[MODEL]", help=options.MODEL_HELP)] = None,
    *,
    settings: EngineSettings,
    prompt_tokens: Annotated[int, Option(metavar="N", min=1, help="The length of the timed prompt.")] = 256,
    max_tokens: Annotated[int, Option(metavar="N", min=1, help="The number of timed decoding passes.")] = 16,
    requests: Annotated[
        int, Option(metavar="N", min=1, max=MOST_OPEN_STREAMS, help="How many decode at once.")
    ] = 1,
    as_json: options.Json = False,
    yes: options.Yes = False,
) -> None:
    """Measure this machine's limits and, given a model, the share of them that Noria reaches.

    Without a model, the disk is that of the current folder.
    """
    results: dict[str, Any] = {"instruction_set": _core.instruction_set()}
    if model is None and (settings.compression is not None or settings.adapter is not None):
        raise NoriaError(f"--{'adapter' if settings.compression is None else 'compression'} needs a model")
    if model is None:
        memory, threads, device = settings.memory, settings.threads, settings.device
        count = _core.thread_count(0 if threads is None else whole_number("threads", threads, least=1))
        room = LARGEST_PROBE_BUFFER if memory is None else parse_size(memory) - INTERPRETER_BYTES
        if room < LEAST_PROBE_BUFFER:
            raise NoriaError(
                f"measuring needs a memory budget of {(INTERPRETER_BYTES + LEAST_PROBE_BUFFER) // MiB}M"
            )
        if room < LARGEST_PROBE_BUFFER and device == "auto":
            device = "cpu"  # CUDA's libraries would not fit.
        limits = measure_machine(Path.cwd(), "BF16", count, device, room, LIMIT_SECONDS)
        results |= {"threads": count, "format": "BF16", "limits": asdict(limits)}
    else:
        results |= _measure_model(
            prepare(model, settings, ask=not yes), settings, prompt_tokens, max_tokens, requests
        )
    print(json.dumps(results) if as_json else _describe(results))


def _measure_model(
    folder: Path, settings: EngineSettings, prompt_tokens: int, passes: int, requests: int
) -> dict[str, Any]:
    plan = settings.plan(folder)
    warm_up = WARM_UP_PASSES if plan.expert_bytes else 1
    if max(prompt_tokens, SHORT_PROMPT + max(passes, warm_up)) >= plan.context:
        raise NoriaError(f"lower --prompt-tokens or --max-tokens to fit the context of {plan.context} tokens")
    noise = random.Random(0)
    seeds = itertools.count()

    def generate(llm: LLM, length: int, tokens: int, count: int = 1) -> None:
        # A greedy answer to noise repeats itself, which would flatter the cache of experts.
        temperature = 1 if plan.expert_bytes else 0
        llm.generate(
            [noise.choices(range(plan.vocabulary), k=length) for _ in range(count)],
            max_tokens=tokens,
            temperature=temperature,
            top_k=0,
            top_p=1,
            seed=next(seeds),
            end_tokens=[],
        )

    start = time.perf_counter()
    llm = options.open_model(folder, settings)
    generate(llm, SHORT_PROMPT, 1)
    first_token_seconds = time.perf_counter() - start
    del llm  # The probes need its memory.

    before = measure_limits(plan, folder, LIMIT_SECONDS)
    llm = options.open_model(folder, settings)
    if 0 < plan.expert_bytes <= plan.expert_cache_bytes:
        generate(llm, prompt_tokens, 1)  # Experts that all fit are still read only when first chosen.
    generate(llm, SHORT_PROMPT, warm_up + 1)  # Fills the resident weights, and pins them for a card.
    warm = llm.stats.decode
    generate(llm, SHORT_PROMPT if requests == 1 else 1, passes + 1, requests)
    earlier = llm.stats
    start = time.perf_counter()
    generate(llm, prompt_tokens, 1)
    prefill_seconds = time.perf_counter() - start
    operations = llm.stats.prefill.operations - earlier.prefill.operations
    plan = llm.plan
    del llm

    # Machines drift, so the limits are the mean of those before and after.
    limits = mean_of(before, measure_limits(plan, folder, LIMIT_SECONDS))
    hit_rate = expert_hit_rate(earlier.decode, warm)
    peak = (limits.card or limits).operations_per_s
    least_seconds = pass_seconds(plan, limits, prompt_tokens) | {"arithmetic": operations / peak}
    tokens = earlier.decode.tokens - warm.tokens
    decode_rate = tokens / (earlier.decode.seconds - warm.seconds)
    least_pass = pass_seconds(plan, limits, requests, hit_rate)
    return {
        "device": plan.device,
        "threads": plan.threads,
        "format": plan.format,
        "limits": asdict(limits),
        "memory_bytes": plan.memory_bytes,
        "resident_bytes": plan.resident_bytes,
        "peak_memory_bytes": _core.peak_resident_memory(),
        "first_token": {
            "seconds": first_token_seconds,
            "one_read_seconds": plan.weight_bytes / limits.disk_bytes_per_s,
        },
        "decode": {
            "tokens_per_s": decode_rate,
            "requests": requests,
            "limit": max(least_pass, key=least_pass.__getitem__),
            "share_of_limit": decode_rate * max(least_pass.values()) / requests,
            "read_bytes_per_token": (earlier.decode.bytes_read - warm.bytes_read) / tokens,
            "expert_hit_rate": hit_rate,
        },
        "prefill": {
            "tokens": prompt_tokens,
            "tokens_per_s": prompt_tokens / prefill_seconds,
            "share_of_peak_arithmetic": operations / prefill_seconds / peak,
            "share_of_limit": max(least_seconds.values()) / prefill_seconds,
        },
    }


def _describe(results: dict[str, Any]) -> str:
    limits = results["limits"]
    rows = [
        ("Kernels", f"{results['instruction_set']} on {results['threads']} threads"),
        ("Disk", f"{limits['disk_bytes_per_s'] / 1e9:.2f} GB/s"),
        ("Memory", f"{limits['memory_bytes_per_s'] / 1e9:.1f} GB/s"),
        ("Arithmetic", f"{limits['operations_per_s'] / 1e9:.0f} GFLOP/s on {results['format']} weights"),
    ]
    if limits["card"]:
        rows.append(("Card", describe_card(CardLimits(**limits["card"]))))
    if "decode" in results:
        first, decode, prefill = results["first_token"], results["decode"], results["prefill"]
        budget, hits = results["memory_bytes"], decode["expert_hit_rate"]
        rows += [
            (
                "Budget",
                f"{format_size(budget)}, of which weights hold {results['resident_bytes'] / budget:.0%}",
            ),
            ("Peak memory", format_size(results["peak_memory_bytes"])),
            (
                "First token",
                f"{first['seconds']:.2f} s; one read of the model takes {first['one_read_seconds']:.2f} s",
            ),
            (
                "Decode" if decode["requests"] == 1 else f"Decode of {decode['requests']}",
                f"{describe_rate(decode['tokens_per_s'])}, {decode['share_of_limit']:.0%} of the limit "
                f"({decode['limit']})"
                + ("" if hits is None else f"; {hits:.0%} of the experts came from the cache"),
            ),
            (
                f"Prefill of {prefill['tokens']}",
                f"{describe_rate(prefill['tokens_per_s'])}, "
                f"{prefill['share_of_peak_arithmetic']:.0%} of peak arithmetic",
            ),
        ]
    return table(rows)
