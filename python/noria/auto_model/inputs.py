"""Rows of token ids in whatever kind of array the caller has, and results in that kind."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from noria._core import NoriaError
from noria.prompter import as_list, token_ids_of


def rows_of(name: str, values: Any) -> list[list[Any]]:
    rows = as_list(values)
    rows = [as_list(row) for row in rows] if isinstance(rows, list | tuple) else []
    if not rows or not all(isinstance(row, list | tuple) for row in rows):
        raise NoriaError(f"{name} must have the shape [batch, tokens]")
    return [list(row) for row in rows]


class Inputs:
    """Takes the ids and the mask out of `keywords`. Rows of different lengths are padded on the left."""

    def __init__(self, first: Any, keywords: dict[str, Any]) -> None:
        if isinstance(first, Mapping):  # A tokenizer's whole output
            keywords |= {name: value for name, value in first.items() if keywords.get(name) is None}
        elif first is not None:
            if keywords.get("input_ids") is not None:
                raise TypeError("input_ids was given twice")
            keywords["input_ids"] = first
        for name in ("inputs_embeds", "position_ids", "pixel_values"):
            if keywords.pop(name, None) is not None:
                raise NoriaError(f"Noria does not take {name}")
        types = keywords.pop("token_type_ids", None)
        if types is not None and any(map(any, rows_of("token_type_ids", types))):
            raise NoriaError("Noria does not take token_type_ids other than 0")

        self._given = keywords.pop("input_ids", None)
        rows = [token_ids_of(row) for row in rows_of("input_ids", self._given)]
        self._lengths = [len(row) for row in rows]
        self.ids = self._rectangle(rows, 0).astype(np.int64)
        self.mask = self._rectangle([[1] * length for length in self._lengths], 0) != 0
        """False at padding."""

        torch = sys.modules.get("torch")
        self.device = self._given.device if torch and isinstance(self._given, torch.Tensor) else None
        """None unless the ids are a PyTorch tensor."""

    def apply_mask(self, mask: Any, after_past: bool = False) -> None:
        rows = rows_of("attention_mask", mask)
        if after_past:
            rows = [row[-self.ids.shape[1] :] for row in rows]
        self.mask &= self.aligned("attention_mask", rows, 0) != 0

    def aligned(self, name: str, values: Any, padding: int) -> npt.NDArray[Any]:
        """A value for each token, laid out as the ids are."""
        rows = rows_of(name, values)
        if [len(row) for row in rows] != self._lengths:
            raise NoriaError(f"{name} must have the shape of input_ids")
        array = self._rectangle(rows, padding)
        if array.ndim != 2 or array.dtype.kind not in "biuf":
            raise NoriaError(f"{name} must hold a number for each token")
        return array

    def repeat(self, copies: int) -> None:
        """Each row is followed by its own copies."""
        self.ids, self.mask = self.ids.repeat(copies, axis=0), self.mask.repeat(copies, axis=0)
        self._lengths = [length for length in self._lengths for _ in range(copies)]

    def prompts(self) -> list[list[int]]:
        return [ids[mask].tolist() for ids, mask in zip(self.ids, self.mask, strict=True)]

    def tensor(self, array: Any) -> Any:
        """On the device of the ids."""
        return sys.modules["torch"].as_tensor(array, device=self.device)

    def like(self, array: Any) -> Any:
        """A tensor for a tensor, and otherwise a NumPy array."""
        return np.asarray(array) if self.device is None else self.tensor(array)

    def like_ids(self, ids: npt.NDArray[np.int64]) -> Any:
        """For the ids with more on their right."""
        if self.device is not None:
            return self.tensor(ids).as_subclass(type(self._given))
        if not isinstance(self._given, list | tuple):
            return ids
        width = self.ids.shape[1]
        return [row[width - length :].tolist() for row, length in zip(ids, self._lengths, strict=True)]

    def _rectangle(self, rows: list[list[Any]], padding: int) -> npt.NDArray[Any]:
        width = max(self._lengths)
        if width == 0:
            raise NoriaError("the prompt has no tokens")
        return np.array([[padding] * (width - len(row)) + row for row in rows])
