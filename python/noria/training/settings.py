"""The options of training, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from noria import _core
from noria._core import NoriaError
from noria.settings import EngineSettings, real_number, whole_number

USUAL_RANK = 16
SCHEDULES = ("cosine", "linear", "constant")
LONG_ROWS = ("refuse", "skip", "cut")
NOT_FOR_TRAINING = ("draft", "draft_rows")

Settings = TypeVar("Settings")


def amount(name: str, value: Any, below: float = float("inf")) -> float:
    if not 0 <= (number := real_number(name, value)) < below:
        bound = "" if below == float("inf") else f" and less than {below:g}"
        raise NoriaError(f"{name} must be 0 or more{bound}, not {value!r}")
    return number


@dataclass(frozen=True)
class StepSettings:
    """What a single step depends on."""

    rank: int | None = None
    alpha: float | None = None
    targets: str | Sequence[str] | None = None
    seed: int = 0
    learning_rate: float = 2e-4
    weight_decay: float = 0.0
    clip: float = 1.0
    max_length: int = 2048

    def __post_init__(self) -> None:
        self.options(0, 0, "")
        amount("learning_rate", self.learning_rate)
        whole_number("max_length", self.max_length, least=2)

    def shape(self) -> dict[str, Any]:
        """Of a new adapter, with the defaults filled in."""
        rank = USUAL_RANK if self.rank is None else whole_number("rank", self.rank, least=1)
        names = self.targets.replace(",", " ").split() if isinstance(self.targets, str) else self.targets
        if names is not None and not (
            isinstance(names, list | tuple | set) and names and all(isinstance(name, str) for name in names)
        ):
            raise NoriaError(
                f"targets must be names of projections, such as q_proj,v_proj, not {self.targets!r}"
            )
        return {
            "rank": rank,
            "alpha": 2.0 * rank if self.alpha is None else real_number("alpha", self.alpha),
            "targets": []
            if "all-linear" in (names or ())
            else sorted({ascii(name).strip("'") for name in names or ()}),
        }

    def options(self, longest: int, step_tokens: int, base_name: str) -> _core.TrainOptions:
        return _core.TrainOptions(
            **self.shape(),
            seed=whole_number("seed", self.seed, bits=64),
            weight_decay=amount("weight_decay", self.weight_decay),
            clip=amount("clip", self.clip),
            max_length=longest,
            step_tokens=step_tokens,
            base_name=base_name.encode(errors="replace").decode(),
        )

    def check_against(self, engine: EngineSettings) -> None:
        for name in ("rank", "alpha", "targets"):
            if engine.adapter is not None and getattr(self, name) is not None:
                raise NoriaError(f"an adapter to go on from has its own {name}; give one or the other")


@dataclass(frozen=True)
class RunSettings:
    epochs: int = 3
    steps: int | None = None
    batch_size: int = 8
    schedule: str = "cosine"
    warmup: float = 0.05
    validation: float | None = None
    validate_every: int | None = None
    long_rows: str = "refuse"
    raw: bool = False

    def __post_init__(self) -> None:
        for name in ("epochs", "steps", "batch_size", "validate_every"):
            if getattr(self, name) is not None or name in ("epochs", "batch_size"):
                whole_number(name, getattr(self, name), least=1)
        amount("warmup", self.warmup, below=1)
        amount("validation", self.validation or 0, below=1)
        for name, known in (("schedule", SCHEDULES), ("long_rows", LONG_ROWS), ("raw", (False, True))):
            if getattr(self, name) not in known:
                raise NoriaError(
                    f"{name} must be {' or '.join(map(str, known))}, not {getattr(self, name)!r}"
                )


def names_of(kind: Any) -> list[str]:
    return [item.name for item in fields(kind) if item.name not in NOT_FOR_TRAINING]


def pick(kind: type[Settings], given: Mapping[str, Any]) -> Settings:
    """None stands for the default."""
    return kind(**{name: given[name] for name in names_of(kind) if given.get(name) is not None})


def refuse_unknown(given: Mapping[str, Any], *kinds: type) -> None:
    known = [name for kind in kinds for name in names_of(kind)]
    if unknown := [name for name in given if name not in known]:
        raise TypeError(f"Noria's training has no option {unknown[0]!r}; it has {', '.join(known)}")
