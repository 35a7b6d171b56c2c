import json

from noria import _core
from noria._core import format_size
from noria.cli import options
from noria.cli.report import table
from noria.locate import locate
from noria.settings import EngineSettings
from noria.sizes import MiB
from noria.speed import Speed, describe_rate, expected_speed, measure_limits
from noria.status import warn_of_slow_mount


def plan(
    model: options.Model,
    memory: options.Memory = None,
    threads: options.Threads = None,
    context: options.Context = None,
    as_json: options.Json = False,
) -> None:
    """Show what goes where, and the speed to expect. Needs only the model's config.json."""
    settings = EngineSettings(memory, threads, context)
    folder = locate(model, settings, weights=False)
    layout = settings.plan(folder)
    warn_of_slow_mount(folder)
    limits = measure_limits(layout, folder)
    speed = expected_speed(layout, limits)
    if as_json:
        fields = {name: getattr(layout, name) for name in dir(layout) if not name.startswith("_")}
        print(json.dumps(fields | {"limits": vars(limits), "expected": vars(speed)}))
    else:
        print(_describe(layout, speed))


def _describe(layout: _core.Plan, speed: Speed) -> str:
    billions = layout.parameters / 1e9
    count = f"{billions:.1f} billion" if billions >= 1 else f"{billions * 1000:.1f} million"
    least, whole = layout.minimum_memory_bytes // MiB, format_size(layout.all_resident_memory_bytes)
    bounded = f" (the model allows {layout.model_context})" if layout.context < layout.model_context else ""
    return table(
        [
            ("Model", f"{layout.family}, {layout.layers} layers, {count} parameters"),
            ("Weights", f"{format_size(layout.weight_bytes)} of {layout.format}"),
            (
                "Memory",
                f"{format_size(layout.memory_bytes)} (the least is {least}M; {whole} holds everything)",
            ),
            ("  resident weights", format_size(layout.resident_bytes)),
            ("  read-ahead ring", format_size(layout.ring_bytes)),
            ("  program", format_size(layout.overhead_bytes + layout.workspace_bytes)),
            (
                "  KV",
                f"{format_size(layout.kv_bytes_per_token)} a token, taken from resident weights as used",
            ),
            ("Context", f"{layout.context} tokens{bounded}"),
            ("Read for each token", format_size(layout.read_bytes_per_token)),
            (
                "Answering",
                f"up to {describe_rate(speed.decode_tokens_per_s)}, limited by {speed.decode_limit}",
            ),
            (
                "Reading a prompt",
                f"up to {describe_rate(speed.prefill_tokens_per_s)} on {layout.threads} threads",
            ),
        ]
    )
