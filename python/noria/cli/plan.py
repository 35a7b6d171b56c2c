import json
from dataclasses import asdict
from typing import Annotated

from typer import Option

from noria import _core
from noria._core import NoriaError, format_size
from noria.adapter import check_base
from noria.cli import options
from noria.cli.levels import compare_levels, describe_levels
from noria.cli.report import fields_of, table
from noria.cli.train_plan import describe_training, plan_training
from noria.compression.estimates import config_at, folder_to_plan, plan_at
from noria.drafts import advice, suggested_model
from noria.files import has_weights
from noria.locate import locate
from noria.settings import EngineSettings
from noria.sizes import MiB
from noria.speed import Limits, Speed, describe_card, describe_rate, expected_speed, measure_limits
from noria.status import warn_of_slowness
from noria.training.settings import RunSettings, StepSettings, pick


@options.shared(without=["draft"])
def plan(
    model: options.Model,
    *,
    settings: EngineSettings,
    train: Annotated[bool, Option("--train", help="Plan `noria train`, with the next four options.")] = False,
    rank: options.Rank = None,
    targets: options.Targets = None,
    max_length: options.MaxLength = StepSettings.max_length,
    batch_size: options.BatchSize = RunSettings.batch_size,
    as_json: options.Json = False,
) -> None:
    """Show what goes where, and the speed to expect. Needs only config.json, or a GGUF's header."""
    compression, family = settings.compression, settings.family
    step = pick(StepSettings, locals())
    if not train and (step, batch_size) != (StepSettings(), RunSettings.batch_size):
        raise NoriaError("--rank, --targets, --max-length and --batch-size need --train")
    folder = (
        locate(model, settings, weights=False)
        if compression is None
        else folder_to_plan(model, compression, settings)
    )
    if (start := settings.adapter_folder) and has_weights(folder):
        check_base(start, folder, family, model)
    if train:
        with config_at(folder, compression, family) as planned:
            found = plan_training(planned, folder, settings, step, batch_size)
        print(json.dumps(found) if as_json else describe_training(found))
        return
    layout = plan_at(folder, compression, settings, assume_card=True)
    warn_of_slowness(folder, layout.notice)
    limits = measure_limits(layout, folder)
    speed = expected_speed(layout, limits)
    levels = compare_levels(folder, settings, layout, limits)
    if as_json:
        print(
            json.dumps(
                fields_of(layout)
                | {
                    "limits": asdict(limits),
                    "expected": vars(speed),
                    "levels": levels,
                    "draft_model": suggested_model(layout),
                }
            )
        )
    else:
        print(_describe(layout, limits, speed) + describe_levels(levels))


def _describe_experts(layout: _core.Plan) -> list[tuple[str, str]]:
    if not layout.expert_bytes:
        return []
    cache, experts = format_size(layout.expert_cache_bytes), format_size(layout.expert_bytes)
    return [("  cache of experts", f"{cache} of {experts}; a token uses {layout.expert_share:.1%} of them")]


def _describe_card(layout: _core.Plan, limits: Limits) -> list[tuple[str, str]]:
    if limits.card is None:
        return []
    shared = f"; the CPU multiplies the rest up to {layout.cpu_rows} rows" if layout.cpu_rows else ""
    return [
        ("Card", f"{layout.card}: {describe_card(limits.card)}"),
        ("VRAM", f"{format_size(layout.vram_bytes)} (the least is {layout.minimum_vram_bytes // MiB}M)"),
        ("  resident weights", format_size(layout.vram_resident_bytes) + shared),
        ("  KV", f"up to {format_size(layout.vram_kv_bytes)}, then in RAM"),
        ("Copied for each token", format_size(layout.bus_bytes_per_token)),
    ]


def _describe(layout: _core.Plan, limits: Limits, speed: Speed) -> str:
    billions = layout.parameters / 1e9
    count = f"{billions:.1f} billion" if billions >= 1 else f"{billions * 1000:.1f} million"
    least, whole = layout.minimum_memory_bytes // MiB, format_size(layout.all_resident_memory_bytes)
    even = ", if all experts are chosen equally often" if layout.expert_bytes else ""
    bounded = f" (the model allows {layout.model_context})" if layout.context < layout.model_context else ""
    spilled = (
        f"; past {layout.kv_context}, KV spills to the disk" if layout.kv_context < layout.context else ""
    )
    hint = advice(layout)
    return table(
        [
            ("Model", f"{layout.family}, {layout.layers} layers, {count} parameters"),
            ("Weights", f"{format_size(layout.weight_bytes)} of {layout.format}"),
            *([("Adapter", format_size(layout.adapter_bytes))] if layout.adapter_bytes else []),
            ("Threads", str(layout.threads)),
            (
                "Memory",
                f"{format_size(layout.memory_bytes)} (the least is {least}M; {whole} holds everything)",
            ),
            ("  resident weights", format_size(layout.resident_bytes - layout.expert_cache_bytes)),
            *_describe_experts(layout),
            ("  read-ahead ring", format_size(layout.ring_bytes)),
            ("  program", format_size(layout.overhead_bytes + layout.workspace_bytes)),
            (
                "  KV",
                f"{format_size(layout.kv_bytes_per_token)} a token, taken from resident weights as used",
            ),
            *_describe_card(layout, limits),
            ("Context", f"{layout.context} tokens{bounded}{spilled}"),
            ("Read for each token", format_size(layout.read_bytes_per_token) + even),
            (
                "Answering",
                f"up to {describe_rate(speed.decode_tokens_per_s)}, limited by {speed.decode_limit}",
            ),
            ("  free rows", f"about {speed.free_rows} in a pass, for drafts or other requests"),
            *([("  drafts", hint)] if hint else []),
            (
                "Reading a prompt",
                f"up to {describe_rate(speed.prefill_tokens_per_s)}",
            ),
        ]
    )
