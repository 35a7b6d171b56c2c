"""What AutoModel's calls return."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Past:
    """Stands for `past_key_values`. It holds only each row's tokens, by which the engine finds their KV."""

    rows: list[list[int]]


class Output(Mapping[str, Any]):
    """As in transformers, a member is an attribute, and those that are not None have a key and an index."""

    def __init__(self, **members: Any) -> None:
        vars(self).update(members)

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"this output has no {name}; it has {', '.join(vars(self))}")

    def __getitem__(self, key: str | int | slice) -> Any:
        if not isinstance(key, str):
            return self.to_tuple()[key]
        if vars(self)[key] is None:
            raise KeyError(key)
        return vars(self)[key]

    def __iter__(self) -> Iterator[str]:
        return (name for name, value in vars(self).items() if value is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Output({', '.join(f'{name}={value!r}' for name, value in self.items())})"
