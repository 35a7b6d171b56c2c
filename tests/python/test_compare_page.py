"""The marks on differing words, and the page that shows them."""

import random
import time
from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st

from noria.compare.differences import _align, mark_differences
from noria.compare.page import write_page
from noria.compare.summary import describe_summary


def marks(*texts):
    return [[piece for piece, differs in pieces if differs] for pieces in mark_differences(texts)]


def test_words_are_marked_in_any_script():
    assert marks("The cat sat on it.", "The dog sat on it.", "The cat sat on it!") == [
        ["cat", "."],
        ["dog"],
        ["!"],
    ]
    assert marks("法国的首都是巴黎。", "法国的首都是里昂。") == [["巴黎"], ["里昂"]]
    assert marks("यह किताब अच्छी है", "यह कितना अच्छी है") == [["किताब"], ["कितना"]]
    assert marks("Up the hill", "Down the lane") == [["Up the hill"], ["Down the lane"]]


@given(st.lists(st.text(), min_size=2, max_size=3))
def test_the_pieces_give_the_texts_back(texts):
    assert ["".join(piece for piece, _ in pieces) for pieces in mark_differences(texts)] == texts
    assert marks(texts[0], texts[0]) == [[], []]


@given(st.text("abc", max_size=14), st.text("abc", max_size=14))
def test_the_alignment_is_a_longest_one(first, second):
    lengths = [0] * (len(second) + 1)
    for a in first:
        above = list(lengths)
        for j, b in enumerate(second):
            lengths[j + 1] = above[j] + 1 if a == b else max(lengths[j], above[j + 1])
    pairs = _align(first, second)
    assert len(pairs) == lengths[-1] and all(first[i] == second[j] for i, j in pairs)


def test_long_answers_take_little_time():
    chance = random.Random(0)
    first, second = ("".join(chance.choices("河川水车轮转", k=40_000)) for _ in range(2))
    start = time.process_time()
    assert marks(first, first[:9000] + "新" * 700 + first[9000:]) == [[], ["新" * 700]]
    for pair in [
        (first, second),
        ("a " * 40_000, "a b " * 20_000),
        (first, "x " * 40_000),
        (" " * 40_000, ""),
    ]:
        marks(*pair)
    assert time.process_time() - start < 5


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_text_stays_text(tmp_path):
    markup = '</title><script src="x">$\\frac$ [bold]{{ 7 }}&amp;'
    text = markup + "\x1b[2J\u202e"
    numbers = {"kl_divergence": 0.1, "top_token_agreement": 0.5}
    level = {"weight_bytes": 9, "memory_bytes": 9, "tokens_per_s": 1.0, "same_answers": 0, **numbers}
    answer = {"text": text, "token_ids": [1], "cut_by": None, "same": False, **numbers}
    names = [text, "<img>$\\x$河\udcff"]
    answers = [answer | {"level": name} for name in names]
    prompts = [text, [{"role": text, "content": [{"text": text}]}]]
    summary = {"model": text, "max_tokens": 1, "scored_tokens": 1}
    summary["levels"] = [level | {"level": name} for name in names]
    summary["samples"] = [{"line": 1, "prompt": prompt, "answers": answers} for prompt in prompts]
    write_page(summary, tmp_path / "page.html", tmp_path)

    page = Page(tmp_path / "page.html")
    assert "svg" in page.tags and not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href", "xlink:href", "id"}
    for shown in (page.text, describe_summary(summary)):
        assert markup + "\\x1b[2J\\u202e" in shown and "\x1b" not in shown
