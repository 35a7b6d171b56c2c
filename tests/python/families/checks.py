"""What the engine must do with any case."""

import numpy as np
import pytest

from families import CASES
from noria import LLM


def error_of(folder, expected):
    return expected.tolerances_from(LLM(folder, **expected.options).logits(expected.tokens))


def written_once(names_and_types):
    """A fixture that gives each of these cases in turn, as its folder and its `Expected`."""

    @pytest.fixture(scope="module", params=names_and_types, ids=lambda param: f"{param[0]}-{param[1]}")
    def written(request, tmp_path_factory):
        name, dtype = request.param
        folder = tmp_path_factory.mktemp("case")
        return folder, CASES[name](folder, dtype)

    return written


class CaseChecks:
    """For a test module to inherit, beside its own `written` fixture."""

    def test_logits_match_transformers(self, written, each_instruction_set):
        assert error_of(*written) < 1

    def test_bits_ignore_threads_and_chunking(self, written):
        folder, expected = written
        whole = LLM(folder, threads=2, **expected.options).logits(expected.tokens)
        for threads, pass_rows in [(1, 1), (2, 5), (3, 97)]:
            llm = LLM(folder, threads=threads, pass_rows=pass_rows, **expected.options)
            np.testing.assert_array_equal(llm.logits(expected.tokens), whole)

    def test_greedy_answers_follow_the_logits(self, written):
        """Two prompts at once, so that neither may see the other's KV or state."""
        folder, expected = written
        llm = LLM(folder, **expected.options)
        prompts = [expected.tokens[: len(expected.tokens) * 4 // 5], expected.tokens[-3:]]
        answers = llm.generate(prompts, max_tokens=12, temperature=0, end_tokens=[])
        for prompt, answer in zip(prompts, answers, strict=True):
            logits = llm.logits(prompt + answer.token_ids)[len(prompt) - 1 :]
            assert answer.token_ids == logits[:12].argmax(axis=1).tolist()
