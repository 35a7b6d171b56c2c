"""AutoModel, against transformers' own generate and forward."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from adapters import random_adapter, with_peft
from families import CASES
from noria import LLM, AutoModel, NoriaError
from noria.status import say_once
from support import edit_json, reference_model, run_python, save_model, some_tokens

PAD = 300
IDS = torch.tensor([[PAD] * 3 + some_tokens(6, 250), some_tokens(9, 250), [PAD, *some_tokens(8, 250)]])
BATCH = {"input_ids": IDS, "attention_mask": (IDS != PAD).long()}
USUAL = {"max_new_tokens": 8, "pad_token_id": PAD}
WATCHED = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}

# KV is kept in F16.
CLOSE = {"atol": 0.02, "rtol": 0}


@pytest.fixture(scope="module")
def model(tiny):
    return AutoModel.from_pretrained(tiny).eval()


@pytest.fixture(scope="module")
def reference(tiny):
    return reference_model(tiny)


@pytest.fixture(scope="module")
def plain(reference):
    """The new tokens of each row, without any option."""
    return reference.generate(**BATCH, **USUAL)[:, IDS.shape[1] :].tolist()


@pytest.fixture
def said(capsys):
    say_once.cache_clear()
    return lambda: capsys.readouterr().err


class Recorder:
    def __init__(self):
        self.calls = []

    def put(self, ids):
        self.calls.append(ids.tolist())

    def end(self):
        self.calls.append("end")


def test_arguments_are_in_airllms_order(tiny, tmp_path, said, capsys):
    model = AutoModel.from_pretrained(
        tiny, "cuda:0", torch.float16, 4, tmp_path / "shards", True, None, None, False, True, True, False
    )
    assert "no cuda:0" in said()
    assert (model.device, model.running_device) == (torch.device("cpu"), "cpu")
    assert (model.dtype, model.running_dtype, model.max_seq_len) == (torch.float16, torch.float16, 4)
    assert (model.compression, model.prefetching, model.model_local_path) == (None, False, tiny)
    assert model.generate(IDS[1:2], max_new_tokens=2).shape == (1, 11)
    assert float(re.search(r"total time for passes: (.*)", capsys.readouterr().out)[1]) > 0
    model.profiler.clear_profiling_time()
    model.profiler.print_profiling_time()
    assert "total time for passes: 0.000000" in capsys.readouterr().out
    assert not (tmp_path / "shards").exists() and LLM(tiny).plan.weight_bytes > 0


def test_config_and_type_are_the_models(model, reference):
    assert type(model.config) is type(reference.config) and model.config.hidden_size == 78
    assert model.dtype == torch.float32 and model.generation_config.eos_token_id == 1
    with pytest.raises(AttributeError, match="no PyTorch modules"):
        model.layers  # noqa: B018


@pytest.mark.parametrize(
    ("keywords", "kind", "phrase"),
    [
        ({"device": "cuda:1"}, NoriaError, "cuda:1"),
        ({"device": "xpu"}, NoriaError, "xpu"),
        ({"dtype": torch.int8}, NoriaError, "torch.int8"),
        ({"compression": 3}, NoriaError, "compression"),
        ({"compression": True}, NoriaError, "compression"),
        ({"install_hooks": False}, NoriaError, "noria.train"),
        ({"temperature": 1}, TypeError, "temperature; generate"),
        ({"trust_remote_code": True}, TypeError, "trust_remote_code; Noria never runs"),
        ({"colour": 1}, TypeError, "takes no colour$"),
    ],
)
def test_the_constructor_refuses_by_name(tiny, keywords, kind, phrase):
    with pytest.raises(kind, match=phrase):
        AutoModel.from_pretrained(tiny, **keywords)


def test_other_ways_to_open_or_move_a_model_point_to_from_pretrained(tiny, model):
    with pytest.raises(TypeError, match="from_pretrained"):
        AutoModel(tiny)
    with pytest.raises(AttributeError, match="from_pretrained's device"):
        model.to("cuda")


@pytest.mark.parametrize(("number", "level"), [(1, "8bit"), (2, "4bit")])
def test_compression_by_number_says_what_it_took(wide, said, number, level):
    model = AutoModel.from_pretrained(wide, compression=number)
    assert f"compression={number} as '{level}'" in said()
    assert (model.compression, model.llm.folder) == (level, LLM(wide, compression=level).folder)


def test_a_copy_goes_to_the_saving_path_and_replaces_the_original_if_asked(own_wide, tmp_path):
    keywords = {"compression": "8bit", "layer_shards_saving_path": tmp_path / "big"}
    first = AutoModel.from_pretrained(own_wide, **keywords)
    assert first.llm.folder.parent == tmp_path / "big" and list(own_wide.glob("*.safetensors"))
    for _ in range(2):
        model = AutoModel.from_pretrained(own_wide, **keywords, delete_original=True)
        assert not list(own_wide.glob("*.safetensors"))
        assert torch.equal(model(**BATCH).logits, first(**BATCH).logits)


def test_a_model_whose_weights_were_deleted_names_their_copy(own_wide, said):
    copy = AutoModel.from_pretrained(own_wide, compression=1, delete_original=True).llm.folder
    assert str(copy) in said()
    with pytest.raises(
        NoriaError, match=re.escape(f"{copy}; run that folder, or ask for compression to 8bit")
    ):
        AutoModel.from_pretrained(own_wide)


def test_the_tokenizer_has_the_adapters_template(tiny, tmp_path):
    adapter = random_adapter(tiny, tmp_path / "lora")
    (adapter / "chat_template.jinja").write_text("Tuned: {{ messages[0].content }}")
    tokenizer = AutoModel.from_pretrained(tiny, adapter=adapter).tokenizer
    assert tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}], tokenize=False) == "Tuned: Hi"


def test_an_adapter_matches_peft(tiny, reference, tmp_path):
    adapter = random_adapter(tiny, tmp_path / "lora")
    logits = AutoModel.from_pretrained(tiny, adapter=adapter)(IDS[1:2]).logits
    torch.testing.assert_close(logits, with_peft(reference, adapter)(IDS[1:2]).logits, **CLOSE)
    assert (logits - reference(IDS[1:2]).logits).abs().max() > 0.2


def test_ids_come_back_in_the_kind_of_array_that_was_given(model, reference):
    expected = reference.generate(**BATCH, **USUAL)
    assert torch.equal(model.generate(**BATCH, **USUAL), expected)
    assert torch.equal(model.generate(transformers.BatchEncoding(BATCH), **USUAL), expected)
    assert torch.equal(model.generate(IDS.int(), **USUAL), expected)  # The padding tells the mask.
    array = model.generate({name: value.numpy() for name, value in BATCH.items()}, **USUAL)
    assert (type(array), array.dtype, array.tolist()) == (np.ndarray, np.int64, expected.tolist())
    assert model.generate(IDS.tolist(), **USUAL) == expected.tolist()

    def unpadded(ids):
        return [row[row != PAD].tolist() for row in ids]

    assert model.generate(unpadded(IDS), **USUAL) == unpadded(expected)
    on_the_right = torch.stack([row.roll(-int((row == PAD).sum())) for row in IDS])
    assert unpadded(model.generate(on_the_right, **USUAL)) == unpadded(expected)


OPTIONS = {
    "an end token": lambda plain: {"eos_token_id": [plain[0][2], plain[2][4]]},
    "a length": lambda plain: {"max_new_tokens": None, "max_length": 12},
    "the default length": lambda plain: {"max_new_tokens": None},
    "a penalty": lambda plain: {"repetition_penalty": 0.3},
    "a penalty after a bias": lambda plain: {"repetition_penalty": 0.3, "sequence_bias": [[[PAD], 2.0]]},
    "n-grams": lambda plain: {"repetition_penalty": 0.2, "no_repeat_ngram_size": 2},
    "the prompt's tokens": lambda plain: {
        "encoder_repetition_penalty": 3.0,
        "encoder_no_repeat_ngram_size": 2,
    },
    "bad words": lambda plain: {"bad_words_ids": [plain[0][1:3], plain[1][:1]]},
    "least new tokens": lambda plain: {"eos_token_id": plain[1][1], "min_new_tokens": 4},
    "a least length": lambda plain: {"eos_token_id": plain[1][1], "min_length": 12},
    "a prefix": lambda plain: {"prefix_allowed_tokens_fn": lambda row, ids: [10 * row + len(ids), 7]},
    "a forced end": lambda plain: {"forced_eos_token_id": 5, "remove_invalid_values": True},
    "decay": lambda plain: {"exponential_decay_length_penalty": (2, 3.0)},
    "suppression": lambda plain: {"suppress_tokens": plain[0][2:], "begin_suppress_tokens": plain[1][:1]},
    "a config": lambda plain: {"generation_config": transformers.GenerationConfig(repetition_penalty=0.3)},
}


@pytest.mark.parametrize("case", OPTIONS)
def test_greedy_options_match_transformers(model, reference, plain, case):
    options = USUAL | OPTIONS[case](plain)
    expected = reference.generate(**BATCH, **options)
    assert expected[:, IDS.shape[1] :].tolist() != plain
    assert model.generate(**BATCH, **options).tolist() == expected.tolist()


def test_changes_to_the_generation_config_hold(tiny, reference):
    model = AutoModel.from_pretrained(tiny)
    model.generation_config.update(**USUAL, repetition_penalty=0.3)
    assert torch.equal(model.generate(IDS), reference.generate(IDS, **USUAL, repetition_penalty=0.3))


def test_the_models_file_gives_defaults_that_keywords_overrule(own_tiny, reference):
    edit_json(own_tiny / "generation_config.json", do_sample=True, top_p=0.9, repetition_penalty=0.3, **USUAL)
    model = AutoModel.from_pretrained(own_tiny)
    greedy = reference.generate(IDS, **USUAL, repetition_penalty=0.3)
    assert torch.equal(model.generate(IDS, do_sample=False), greedy)
    assert not torch.equal(model.generate(IDS, seed=1, temperature=5.0), greedy)
    unset = model.generate(IDS, do_sample=False, repetition_penalty=None, **WATCHED)
    assert torch.equal(unset.sequences, reference.generate(IDS, **USUAL))


def tilt(ids, scores):
    """Depends on the row and the length, and commutes with no other processor."""
    return scores + torch.sin(torch.arange(scores.numel()).view_as(scores) * ids.shape[1]) * 2


def test_processors_run_in_transformers_order_and_see_its_scores(model, reference):
    own_penalty = transformers.RepetitionPenaltyLogitsProcessor(0.5)
    for processors in ([tilt], [tilt, own_penalty]):
        options = USUAL | WATCHED | {"logits_processor": processors, "repetition_penalty": 2.0}
        output, expected = (each.generate(**BATCH, **options) for each in (model, reference))
        assert torch.equal(output["sequences"], expected.sequences)
        torch.testing.assert_close(output.logits, expected.logits, **CLOSE)
        torch.testing.assert_close(output.scores, expected.scores, atol=0.04, rtol=0)


@pytest.mark.parametrize(
    "warping",
    [
        {},
        {"temperature": 0.6, "top_k": 20, "top_p": 0.8},
        {"temperature": 2.0, "top_k": 0, "min_p": 0.2, "renormalize_logits": True},
        {"top_k": None, "typical_p": 0.5, "epsilon_cutoff": 0.01},
        {"top_h": 0.6, "eta_cutoff": 0.05},
    ],
)
def test_sampling_draws_from_transformers_distribution(model, reference, warping):
    options = WATCHED | warping | {"do_sample": True, "max_new_tokens": 1, "pad_token_id": PAD}
    output = model.generate(**BATCH, **options, logits_processor=[tilt], seed=0)
    # From the same logits, so that no token is near an edge for one and not the other.
    same = [lambda ids, scores: output.logits[0].clone(), tilt]
    assert torch.equal(
        output.scores[0], reference.generate(**BATCH, **options, logits_processor=same).scores[0]
    )
    assert output.scores[0].gather(1, output.sequences[:, -1:]).isfinite().all()


def test_draws_follow_the_scores_whoever_makes_them(model):
    options = {"do_sample": True, "temperature": 0.7, "top_k": 4, "seed": 3, "max_new_tokens": 1}
    watched = model.generate(IDS[1:2], **options, num_return_sequences=600, **WATCHED)
    assert torch.equal(model.generate(IDS[1:2], **options, num_return_sequences=600), watched.sequences)
    shares = watched.sequences[:, -1].bincount(minlength=301) / 600
    torch.testing.assert_close(shares, watched.scores[0][0].softmax(0), atol=0.06, rtol=0)


def test_torchs_seed_repeats_an_answer(model):
    def sample():
        return model.generate(IDS[1:2].repeat(2, 1), do_sample=True).tolist()

    torch.manual_seed(5)
    first, second = sample(), sample()
    torch.manual_seed(5)
    assert sample() == first != second and first[0] != first[1]


@pytest.mark.parametrize("processors", [[], [tilt]])
def test_streamers_and_criteria_see_what_transformers_shows_them(model, reference, processors):
    def run(each):
        streamer = Recorder()

        def criterion(ids, scores):
            streamer.calls.append((ids.tolist(), scores))
            return torch.tensor([11, 15, 13]) == ids.shape[1]

        options = {"streamer": streamer, "stopping_criteria": [criterion], "logits_processor": processors}
        return each.generate(**BATCH, **USUAL, **options).tolist(), streamer.calls

    sequences, calls = run(model)
    assert (sequences, calls) == run(reference) and len(sequences[0]) == 15


def test_a_text_streamer_and_stop_strings_work_from_another_thread(model, reference):
    tokens = model.tokenizer("Hello", return_tensors="pt")
    letters = {"suppress_tokens": [*range(66), *range(92, 301)], "max_new_tokens": 12}
    whole = model.tokenizer.decode(reference.generate(**tokens, **letters)[0, 6:])
    streamer = transformers.TextIteratorStreamer(model.tokenizer, skip_prompt=True, timeout=60)
    options = {**tokens, **letters, "streamer": streamer, "stop_strings": whole[4:6]}
    thread = threading.Thread(target=model.generate, kwargs=options)
    thread.start()
    assert "".join(streamer) == whole[: whole.index(whole[4:6]) + 2]
    thread.join()


def test_only_processors_turn_drafts_off(tiny):
    model = AutoModel.from_pretrained(tiny, draft="lookup", draft_rows=4)
    options = {"max_new_tokens": 30, "repetition_penalty": 0.05}
    watched = model.generate(IDS[1:2], **options, **WATCHED).sequences
    assert model.llm.stats.decode.drafted == 0
    streamer = Recorder()
    assert torch.equal(model.generate(IDS[1:2], **options, streamer=streamer), watched)
    assert model.llm.stats.decode.accepted > 0 and len(streamer.calls) == 32
    assert (
        model.generate(IDS[1:2], **options, stopping_criteria=[lambda ids, _: ids.shape[1] == 29]).shape[1]
        == 29
    )
    assert model.generate(IDS[1:2], **options, max_time=0).shape[1] == 10


@pytest.mark.parametrize("pass_rows", [1, 2, 7])
def test_rows_stay_in_step_when_they_cannot_share_a_pass(tiny, model, pass_rows):
    options = USUAL | WATCHED | {"logits_processor": [tilt]}
    output = AutoModel.from_pretrained(tiny, pass_rows=pass_rows).generate(**BATCH, **options)
    torch.testing.assert_close(output.scores, model.generate(**BATCH, **options).scores, atol=0, rtol=0)


def test_rows_stay_in_step_when_their_kv_does_not_fit(tmp_path):
    folder = save_model(tmp_path, num_key_value_heads=6, head_dim=256, num_hidden_layers=4)
    roomy = AutoModel.from_pretrained(folder)
    tight = AutoModel.from_pretrained(folder, memory=roomy.llm.plan.minimum_memory_bytes + 2**20)
    ids = torch.tensor([some_tokens(count)[:60] for count in range(60, 72)])
    options = WATCHED | {"max_new_tokens": 3}
    outputs = [each.generate(ids, **options).logits for each in (tight, roomy)]
    torch.testing.assert_close(*outputs, atol=0, rtol=0)
    assert tight.llm.stats.prefill.tokens > roomy.llm.stats.prefill.tokens


@pytest.mark.parametrize("family", ["gemma3_text", "qwen3_next"])
def test_models_that_forget_pause_and_take_a_past(tmp_path, family):
    replace(CASES[family], length=8)(tmp_path)
    model = AutoModel.from_pretrained(tmp_path, pass_rows=16)
    ids = torch.tensor([some_tokens(count, 100)[:40] for count in (40, 41)])
    output = model.generate(ids, max_new_tokens=30, eos_token_id=None, **WATCHED)
    last = model(output.sequences[:, -1:], past_key_values=output.past_key_values).logits
    assert torch.equal(
        torch.cat([torch.stack(output.logits, 1), last], 1), model(output.sequences).logits[:, 39:]
    )


def test_threads_with_and_without_processors_share_a_model(tiny):
    model = AutoModel.from_pretrained(tiny, pass_rows=4)

    def answer(index):
        return model.generate(IDS.roll(index, 0), **USUAL, logits_processor=[tilt] * (index % 2)).tolist()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(answer, range(8))) == [answer(index) for index in range(8)]


def test_a_processor_may_force_a_token_or_call_the_model(model):
    def force(ids, scores):
        scores[:, 77] = torch.inf + model(ids).logits[:, -1, 0]
        return scores

    assert (
        model.generate(IDS, max_new_tokens=2, do_sample=True, top_k=0, logits_processor=[force])[:, -2:]
        .eq(77)
        .all()
    )


@pytest.mark.parametrize(
    ("processor", "kind", "phrase"),
    [
        (lambda ids, scores: scores * torch.nan, NoriaError, "not a number"),
        (lambda ids, scores: scores - torch.inf, NoriaError, "allow no token"),
        (lambda ids, scores: scores[0], NoriaError, "must return the shape"),
        (lambda ids, scores: 1 / 0, ZeroDivisionError, "zero"),
    ],
)
def test_a_failing_processor_ends_the_stream_and_leaves_no_work(model, processor, kind, phrase):
    streamer = Recorder()
    with pytest.raises(kind, match=phrase):
        model.generate(**BATCH, logits_processor=[processor], streamer=streamer)
    assert streamer.calls[-1] == "end"
    before = model.llm.stats
    model.generate([[5]], max_new_tokens=1)
    after = model.llm.stats
    assert after.prefill.rows + after.decode.rows == before.prefill.rows + before.decode.rows + 1


@pytest.mark.parametrize(
    ("keywords", "kind", "phrase"),
    [
        ({"num_beams": 2}, NoriaError, "num_beams=2"),
        ({"generation_config": transformers.GenerationConfig(num_beams=3)}, NoriaError, "num_beams=3"),
        ({"penalty_alpha": 0.6}, NoriaError, "penalty_alpha"),
        ({"output_hidden_states": True}, NoriaError, "output_hidden_states"),
        ({"inputs_embeds": IDS}, NoriaError, "inputs_embeds"),
        ({"token_type_ids": IDS}, NoriaError, "token_type_ids"),
        ({"past_key_values": ()}, NoriaError, "past_key_values"),
        ({"num_return_sequences": 2}, NoriaError, "do_sample"),
        ({"max_length": 9}, NoriaError, "max_length is 9"),
        ({"attention_mask": IDS[:, 1:]}, NoriaError, "shape of input_ids"),
        ({"attention_mask": IDS * 0}, NoriaError, "no tokens"),
        ({"input_ids": IDS[0]}, NoriaError, r"\[batch, tokens\]"),
        ({"input_ids": IDS + 1}, NoriaError, "outside the vocabulary"),
        ({"input_ids": IDS.float()}, NoriaError, "whole number"),
        ({"max_tokens": 3}, TypeError, "max_tokens"),
    ],
)
def test_generate_refuses_by_name(model, keywords, kind, phrase):
    with pytest.raises(kind, match=phrase):
        model.generate(**{"input_ids": IDS} | keywords)


def test_a_refused_call_ends_its_stream(model):
    streamer = transformers.TextIteratorStreamer(model.tokenizer, timeout=5)
    with pytest.raises(NoriaError, match="num_beams"):
        model.generate(IDS, streamer=streamer, num_beams=2)
    assert "".join(streamer) == ""


def test_a_length_criterion_takes_the_place_of_the_default_limit(model, reference):
    criteria = transformers.StoppingCriteriaList([transformers.MaxLengthCriteria(50)])
    ours, theirs = (
        each.generate(IDS[1:2], stopping_criteria=criteria, eos_token_id=None) for each in (model, reference)
    )
    assert ours.shape == theirs.shape == (1, 50)


@pytest.mark.parametrize("normalize", [False, True])
def test_transition_scores_match_transformers(model, reference, normalize):
    def scores(each):
        output = each.generate(**BATCH, **USUAL, **WATCHED, eos_token_id=None)
        assert output.attentions is None
        return each.compute_transition_scores(output.sequences, output.scores, normalize_logits=normalize)

    torch.testing.assert_close(scores(model), scores(reference), **CLOSE)


def test_options_at_rest_are_accepted(model, plain):
    idle = {"num_beams": 1, "early_stopping": True, "use_cache": False, "temperature": 0.1, "top_p": None}
    assert model.generate(**BATCH, **USUAL, **idle, token_type_ids=IDS * 0)[:, 9:].tolist() == plain


def test_a_stock_perplexity_loop_matches_transformers(model, reference):
    text = torch.tensor([some_tokens(100)])
    for start in (0, 30, 60):
        ids = text[:, start : start + 40].to(model.device)
        labels = ids.clone()
        labels[:, :10] = -100
        with torch.no_grad():
            output, expected = model(ids, labels=labels), reference(ids, labels=labels)
        torch.testing.assert_close(output.loss, expected.loss, atol=0.002, rtol=0)
        torch.testing.assert_close(output.logits, expected.logits, **CLOSE)
    assert output[0] is output.loss and model.forward(ids)[0].shape == (1, 40, 301)
    assert model(ids, labels=labels, return_dict=False)[0] == output.loss
    assert model(ids.numpy(), labels=labels.numpy()).loss == output.loss.item()


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch_has_transformers_logits_and_loss(model, reference, side):
    ids = IDS if side == "left" else IDS.flip(1)
    mask = ids != PAD
    labels = ids.flip(0).masked_fill(~(mask & mask.roll(1, 1)), -100)
    output, expected = (each(ids, attention_mask=mask, labels=labels) for each in (model, reference))
    torch.testing.assert_close(output.logits[mask], expected.logits[mask], **CLOSE)
    torch.testing.assert_close(output.loss, expected.loss, atol=0.002, rtol=0)
    assert not output.logits[~mask].any()
    assert torch.equal(model(ids, mask, logits_to_keep=2).logits, output.logits[:, -2:])


def test_a_loop_over_past_key_values_computes_each_token_once(tiny):
    model = AutoModel.from_pretrained(tiny)
    ids = torch.tensor([some_tokens(12)])
    output = model(ids[:, :9], use_cache=True)
    pieces = [output.logits]
    for start, end in ((9, 10), (10, 12)):
        output = model(ids[:, start:end], torch.ones(1, end), past_key_values=output.past_key_values)
        pieces.append(output.logits)
    assert model.llm.stats.prefill.rows == 12
    assert torch.equal(torch.cat(pieces, 1), model(ids).logits)
    answer = model.generate(ids, max_new_tokens=3, return_dict_in_generate=True)
    last = model(answer.sequences[:, -1:], past_key_values=answer.past_key_values)
    assert torch.equal(last.logits, model(answer.sequences).logits[:, -1:])


@pytest.mark.parametrize("name", ["past_key_values", "cache"])
def test_calls_extend_the_past_that_they_are_given(model, name):
    ids = torch.tensor([some_tokens(12)])
    past = {name: getattr(model(ids[:, :5]), name)}
    model(ids[:, 5:9], **past)
    assert torch.equal(model(ids[:, 9:11], **past).logits, model(ids).logits[:, 9:11])
    with pytest.raises(NoriaError, match="input_ids must be whole"):
        model.generate(ids[:, 11:], **past)
    answer = model.generate(ids, max_new_tokens=3, **past)
    assert torch.equal(model(answer[:, -1:], **past).logits, model(answer).logits[:, -1:])


@pytest.mark.parametrize(
    ("keywords", "phrase"),
    [
        ({"attention_mask": torch.tensor([[1, 0, 1]])}, "only at the ends"),
        ({"labels": torch.tensor([[1, -1, 2]])}, "labels must be"),
        ({"labels": torch.tensor([[1, 2]])}, "labels must have the shape"),
        ({"output_attentions": True}, "output_attentions"),
        ({"position_ids": torch.tensor([[1, 2, 3]])}, "position_ids"),
    ],
)
def test_calling_refuses_by_name(model, keywords, phrase):
    with pytest.raises(NoriaError, match=phrase):
        model(torch.tensor([[5, 6, 7]]), **keywords)


def test_torch_and_transformers_are_optional(tiny, model):
    script = """
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
import noria
model = noria.AutoModel.from_pretrained(sys.argv[1], "cpu", "float16")
assert "numpy" not in sys.modules and "noria.auto_model.generation" not in sys.modules
print(model.generate([[5, 6]], stopping_criteria=[lambda ids, scores: ids.shape[1] == 5]))
print(model([[5, 6]], labels=[[5, 6]]).loss)
try:
    model.generate([[5, 6]], min_new_tokens=2)
except noria.NoriaError as error:
    print(error)
"""
    ids, loss, refusal = run_python(script, tiny).stdout.splitlines()
    assert ids == str(model.generate([[5, 6]], max_new_tokens=3))
    assert (
        float(loss) == pytest.approx(model([[5, 6]], labels=[[5, 6]]).loss) and "pip install torch" in refusal
    )
