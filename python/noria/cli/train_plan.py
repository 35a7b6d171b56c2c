"""What `noria plan --train` prints."""

from pathlib import Path
from typing import Any

from noria import _core
from noria._core import format_size
from noria.cli.report import fields_of, table
from noria.settings import EngineSettings, whole_number
from noria.sizes import MiB
from noria.speed import describe_rate, measure_limits
from noria.training.entry import PLOT_BYTES
from noria.training.settings import StepSettings


def plan_training(
    planned: Path, weights: Path, settings: EngineSettings, step: StepSettings, batch_size: int
) -> dict[str, Any]:
    """For steps of rows that all have the largest length. The disk is that of `weights`."""
    step.check_against(settings)
    options = settings.options(planned)
    options.assume_card = True
    options.host_bytes += PLOT_BYTES
    tokens = step.max_length * whole_number("batch_size", batch_size, least=1)
    plan = _core.make_train_plan(planned, options, step.options(step.max_length, tokens, ""))
    limits = measure_limits(_core.make_plan(planned, options), weights)
    seconds = {
        "arithmetic": tokens * plan.operations_per_token / (limits.card or limits).operations_per_s,
        "the disk": plan.read_bytes_per_step / limits.disk_bytes_per_s,
    }
    limit = max(seconds, key=seconds.__getitem__)
    return fields_of(plan) | {"step_tokens": tokens, "tokens_per_s": tokens / seconds[limit], "limit": limit}


def describe_training(plan: dict[str, Any]) -> str:
    def budget(kind: str) -> str:
        return f"{format_size(plan[f'{kind}_bytes'])} (the least is {plan[f'minimum_{kind}_bytes'] // MiB}M)"

    sharing = "share each layer's reads" if plan["holds_layers"] else "each read the weights three times"
    return table(
        [
            ("Trained", f"{plan['trained_parameters']:,} parameters in {', '.join(plan['targets'])}"),
            ("Memory", budget("memory")),
            *([("VRAM", budget("vram"))] if plan["device"] != "cpu" else []),
            (
                "A step",
                f"{plan['step_tokens']} tokens, in micro-batches of {plan['pass_rows']} that {sharing}",
            ),
            ("  reads", format_size(plan["read_bytes_per_step"])),
            ("  keeps on the disk", format_size(plan["spilled_bytes"])),
            ("Training", f"up to {describe_rate(plan['tokens_per_s'])}, limited by {plan['limit']}"),
        ]
    )
