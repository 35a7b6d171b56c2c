"""What AutoModel's calls return."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from noria._core import NoriaError

# transformers has both names for it.
PAST, OTHER_PAST = "past_key_values", "cache"


@dataclass
class Past:
    """Stands for `past_key_values`. It holds only each row's tokens, by which the engine finds their KV.

    As in transformers, a call extends the one that it is given.
    """

    rows: list[list[int]]

    @classmethod
    def take(cls, keywords: dict[str, Any], batch: int) -> "Past":
        given = [past for name in (PAST, OTHER_PAST) if (past := keywords.pop(name, None)) is not None]
        if not given:
            return cls([[] for _ in range(batch)])
        if len(given) > 1:
            raise TypeError(f"give {PAST} or {OTHER_PAST}, not both")
        if not isinstance(given[0], cls) or len(given[0].rows) != batch:
            raise NoriaError(f"{PAST} must come from a call of this model with as many rows")
        return given[0]


class Output(Mapping[str, Any]):
    """As in transformers, a member is an attribute, and those that are not None have a key and an index."""

    attentions = hidden_states = None

    def __init__(self, **members: Any) -> None:
        vars(self).update(members)

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())

    def __getattr__(self, name: str) -> Any:
        if name == OTHER_PAST:
            return self[PAST]
        raise AttributeError(f"this output has no {name}; it has {', '.join(vars(self))}")

    def __getitem__(self, key: str | int | slice) -> Any:
        if not isinstance(key, str):
            return self.to_tuple()[key]
        if (value := vars(self)[PAST if key == OTHER_PAST else key]) is None:
            raise KeyError(key)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name, value in vars(self).items() if value is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Output({', '.join(f'{name}={value!r}' for name, value in self.items())})"
