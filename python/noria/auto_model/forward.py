"""Calling the model: logits, and the loss of given labels."""

from typing import Any

import numpy as np
import numpy.typing as npt

from noria._core import NoriaError
from noria.auto_model.inputs import Inputs
from noria.auto_model.options import refuse_lacking
from noria.auto_model.outputs import Output, Past
from noria.llm import LLM
from noria.settings import whole_number

IGNORED_LABEL = -100


def forward(llm: LLM, input_ids: Any, attention_mask: Any, keywords: dict[str, Any]) -> Any:
    keywords = keywords | {"attention_mask": attention_mask}
    inputs = Inputs(input_ids, keywords)
    batch, width = inputs.ids.shape
    past = Past.take(keywords, batch)
    if (mask := keywords.pop("attention_mask")) is not None:
        inputs.apply_mask(mask, after_past=any(past.rows))
    kept = min(whole_number("logits_to_keep", keywords.pop("logits_to_keep", 0)) or width, width)
    labels = keywords.pop("labels", None)
    if labels is not None:
        if kept < width:
            raise NoriaError("labels need all the logits; leave out logits_to_keep")
        labels = _checked_labels(inputs, labels, llm.plan.vocabulary)
    as_tuple = keywords.pop("return_dict", None) is False
    refuse_lacking(keywords, known={"use_cache"})

    rows = [earlier + prompt for earlier, prompt in zip(past.rows, inputs.prompts(), strict=True)]
    places = [_real_places(row, width - kept) for row in inputs.mask]
    requests = {index: llm.prepare(row, max_tokens=0) for index, row in enumerate(rows) if places[index]}
    logits = np.zeros((batch, kept, llm.plan.vocabulary), np.float32)
    llm._complete(
        llm.start(request, logits=logits[index, places[index]]) for index, request in requests.items()
    )
    past.rows = rows
    output = Output(
        loss=None if labels is None else inputs.like(_loss(logits, labels, inputs.mask)),
        logits=inputs.like(logits),
        past_key_values=past,
    )
    return output.to_tuple() if as_tuple else output


def _real_places(mask: npt.NDArray[np.bool_], first: int) -> slice | None:
    """Where a row's tokens lie, counting from its column `first`. None if they all come before that."""
    columns = np.flatnonzero(mask)
    # transformers would count the positions in such a gap, which the engine cannot skip.
    if len(columns) and columns[-1] - columns[0] >= len(columns):
        raise NoriaError("attention_mask may have zeros only at the ends of a row")
    columns = columns[columns >= first] - first
    return slice(columns[0], columns[-1] + 1) if len(columns) else None


def _checked_labels(inputs: Inputs, given: Any, vocabulary: int) -> npt.NDArray[np.int64]:
    labels = inputs.aligned("labels", given, IGNORED_LABEL)
    if (
        labels.dtype.kind != "i"
        or ((labels != IGNORED_LABEL) & ((labels < 0) | (labels >= vocabulary))).any()
    ):
        raise NoriaError(f"labels must be {IGNORED_LABEL} or token ids in the vocabulary of {vocabulary}")
    return labels


def _loss(
    logits: npt.NDArray[np.float32], labels: npt.NDArray[np.int64], mask: npt.NDArray[np.bool_]
) -> np.float32:
    """The mean cross-entropy. Padding predicts nothing. A place at a time, to need no second array."""
    losses = []
    for row, column in np.argwhere(mask[:, :-1] & (labels[:, 1:] != IGNORED_LABEL)):
        shifted = logits[row, column] - logits[row, column].max()
        losses.append(np.log(np.exp(shifted).sum(dtype=np.float64)) - shifted[labels[row, column + 1]])
    return np.float32(np.mean(losses) if losses else np.nan)
