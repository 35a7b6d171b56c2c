import io
import json
import sys
from typing import Annotated, Any

from typer import Argument, Option

from noria import _core
from noria._core import NoriaError, format_size
from noria.cli import options
from noria.cli.report import describe_cut, describe_profile, per_second, profile_of
from noria.completion import Completion
from noria.compression import prepare
from noria.settings import EngineSettings, GenerationOptions
from noria.sizes import MiB

LARGEST_PROMPT = 4 * MiB


@options.shared()
def run(
    model: options.Model,
    prompt: Annotated[str | None, Argument(metavar="[PROMPT]", help="Default: standard input.")] = None,
    *,
    settings: EngineSettings,
    generation: GenerationOptions,
    profile: Annotated[bool, Option("--profile", help="Say where the time went.")] = False,
    as_json: options.Json = False,
    yes: options.Yes = False,
) -> None:
    """Answer one prompt. Sampling options that are left out follow the model's generation_config.json."""
    if prompt is None or prompt == "-":
        prompt = _read_prompt()
    llm = options.open_model(prepare(model, settings, ask=not yes, for_text=True), settings)
    stream = llm.stream(prompt, **generation)
    printed = False
    try:
        for piece in stream:
            if not as_json:
                printed = True
                print(piece, end="", flush=True)
    finally:
        if printed:
            print(flush=True)

    assert stream.completion is not None
    phases = {"prefill": llm.stats.prefill, "decode": llm.stats.decode}
    if as_json:
        print(json.dumps(_summary(stream.completion, phases, llm.stats.draft, profile)))
    if stream.completion.cut_by:
        print(f"noria: the answer was cut short {describe_cut(stream.completion, llm.plan)}", file=sys.stderr)
    if profile:
        for name, stats in phases.items():
            if stats.passes:
                print(describe_profile(name, stats, llm.plan.device != "cpu"), file=sys.stderr)
        peak, budget = format_size(_core.peak_resident_memory()), format_size(llm.plan.memory_bytes)
        print(f"peak memory {peak} of {budget}", file=sys.stderr)


def _read_prompt() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        raise NoriaError("give a prompt, after the model or on standard input")
    data = sys.stdin.buffer.read(LARGEST_PROMPT + 1)
    if len(data) > LARGEST_PROMPT:
        raise NoriaError(f"the prompt is larger than the limit of {format_size(LARGEST_PROMPT)}")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeError as error:
        raise NoriaError(f"the prompt on standard input is not valid UTF-8 text: {error}") from None
    if "\0" in text:
        raise NoriaError("the prompt on standard input has zero bytes, so it is not UTF-8 text")
    text = text.removesuffix("\n")  # The one that `echo` or an editor adds is not part of what was asked.
    if not text:
        raise NoriaError("the prompt on standard input is empty")
    return text


def _summary(
    completion: Completion, phases: dict[str, _core.PassStats], draft: str, profile: bool
) -> dict[str, Any]:
    summary: dict[str, Any] = {
        name: value for name, value in vars(completion).items() if "logprobs" not in name
    } | {
        "stats": {
            "passes": sum(stats.passes for stats in phases.values()),
            "bytes_read": sum(stats.bytes_read for stats in phases.values()),
            "draft": draft,
            "tokens_per_pass": per_second(phases["decode"].tokens, phases["decode"].passes),
            "peak_memory_bytes": _core.peak_resident_memory(),
            **{
                f"{name}_tokens_per_s": per_second(stats.tokens, stats.seconds)
                for name, stats in phases.items()
            },
        }
    }
    if profile:
        summary["profile"] = {name: profile_of(stats) for name, stats in phases.items() if stats.passes}
    return summary
