"""Lets a program that sends its token ids to a card run where PyTorch has none."""

from collections.abc import MutableMapping
from typing import Any

import torch


def _is_card(place: Any) -> bool:
    return type(place) is int or (isinstance(place, str | torch.device) and str(place).startswith("cuda"))


class HostTensor(torch.Tensor):  # type: ignore[misc]
    """Stays where it is when it is sent to a card."""

    def cuda(self, *arguments: Any, **keywords: Any) -> "HostTensor":
        return self

    def to(self, *arguments: Any, **keywords: Any) -> Any:
        if arguments and _is_card(arguments[0]):
            arguments = ("cpu", *arguments[1:])
        if _is_card(keywords.get("device")):
            keywords["device"] = "cpu"
        return super().to(*arguments, **keywords)

    def __repr__(self, **keywords: Any) -> str:
        return repr(self.as_subclass(torch.Tensor))

    def __format__(self, specification: str) -> str:
        """PyTorch formats only its own class as a number."""
        return format(self.as_subclass(torch.Tensor), specification)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """What is saved or copied is a plain tensor."""
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.clone()


def on_host(value: Any) -> Any:
    """For a tensor, or a tokenizer's whole output."""
    if isinstance(value, MutableMapping):
        value.update({name: on_host(member) for name, member in value.items()})
    is_stuck = isinstance(value, torch.Tensor) and not torch.cuda.is_available()
    return value.as_subclass(HostTensor) if is_stuck else value
