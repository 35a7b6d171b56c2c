"""The chain of logits processors for a call, in the order that transformers gives them."""

from collections.abc import Callable, Iterator
from typing import Any

from noria.auto_model.companions import require
from noria.auto_model.inputs import Inputs

Processor = Callable[[Any, Any], Any]


def chain(
    settings: dict[str, Any], custom: list[Processor], inputs: Inputs, ends: list[int], max_length: int
) -> list[Processor]:
    purpose = "generate with logits processors or scores"
    require("torch", purpose)
    transformers = require("transformers", purpose)
    ids = inputs.tensor(inputs.ids)

    def wanted(steps: list[tuple[Any, ...]]) -> Iterator[Processor]:
        """Each step is an option, its class and that class's arguments."""
        for option, name, *arguments in steps:
            if option in settings:
                yield getattr(transformers, name)(*arguments)

    processors = []
    for default in wanted(_penalties(settings, ids, ends, max_length)):
        # The caller's own of the same class takes its place.
        own = next((processor for processor in custom if type(processor) is type(default)), None)
        custom = [processor for processor in custom if processor is not own]
        if own is None and type(default) is transformers.RepetitionPenaltyLogitsProcessor:
            own = _past_padding(default, inputs.tensor(inputs.mask))
        processors.append(default if own is None else own)
    return [*processors, *custom, *wanted(_warpers(settings, ids.device))]


def _penalties(settings: dict[str, Any], ids: Any, ends: list[int], max_length: int) -> list[tuple[Any, ...]]:
    width, device = ids.shape[1], ids.device

    def step(option: str, name: str, *more: Any) -> tuple[Any, ...]:
        return option, name, settings.get(option), *more

    shortest = (
        (
            "min_new_tokens",
            "MinNewTokensLengthLogitsProcessor",
            width,
            settings["min_new_tokens"],
            ends,
            device,
        )
        if "min_new_tokens" in settings
        else step("min_length", "MinLengthLogitsProcessor", ends, device)
    )
    last = settings.get("forced_eos_token_id")
    begin = width + (width == 1 and "forced_bos_token_id" in settings)
    return [
        step("sequence_bias", "SequenceBiasLogitsProcessor"),
        step("encoder_repetition_penalty", "EncoderRepetitionPenaltyLogitsProcessor", ids),
        step("repetition_penalty", "RepetitionPenaltyLogitsProcessor"),
        step("no_repeat_ngram_size", "NoRepeatNGramLogitsProcessor"),
        step("encoder_no_repeat_ngram_size", "EncoderNoRepeatNGramLogitsProcessor", ids),
        step("bad_words_ids", "NoBadWordsLogitsProcessor", ends or None),
        *([shortest] if ends else []),
        step(
            "prefix_allowed_tokens_fn",
            "PrefixConstrainedLogitsProcessor",
            settings.get("num_return_sequences", 1),
        ),
        step("forced_bos_token_id", "ForcedBOSTokenLogitsProcessor"),
        ("forced_eos_token_id", "ForcedEOSTokenLogitsProcessor", max_length, last, device),
        ("remove_invalid_values", "InfNanRemoveLogitsProcessor"),
        step("exponential_decay_length_penalty", "ExponentialDecayLengthPenalty", ends, width),
        step("suppress_tokens", "SuppressTokensLogitsProcessor", device),
        step("begin_suppress_tokens", "SuppressTokensAtBeginLogitsProcessor", begin, device),
    ]


def _warpers(settings: dict[str, Any], device: Any) -> list[tuple[Any, ...]]:
    names = {
        "temperature": "TemperatureLogitsWarper",
        "top_h": "TopHLogitsWarper",
        "top_k": "TopKLogitsWarper",
        "top_p": "TopPLogitsWarper",
        "min_p": "MinPLogitsWarper",
        "typical_p": "TypicalLogitsWarper",
        "epsilon_cutoff": "EpsilonLogitsWarper",
    }
    return [
        *((option, name, settings.get(option)) for option, name in names.items()),
        ("eta_cutoff", "EtaLogitsWarper", settings.get("eta_cutoff"), -float("inf"), 1, device),
        ("renormalize_logits", "LogitNormalization"),
    ]


def _past_padding(penalty: Processor, mask: Any) -> Processor:
    """Shows the penalty one of a row's own tokens in place of its padding."""

    def process(ids: Any, scores: Any) -> Any:
        prompts = ids[:, : mask.shape[1]]
        seen = ids.clone()
        seen[:, : mask.shape[1]] = prompts.where(mask, prompts.gather(1, mask.int().argmax(1, keepdim=True)))
        return penalty(seen, scores)

    return process
