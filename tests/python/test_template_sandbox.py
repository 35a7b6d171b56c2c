"""A chat template gives what Jinja gives, and cannot reach Python, hang Noria or exhaust its memory."""

import tracemalloc
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from noria import NoriaError
from noria.chat_template import ChatTemplate
from noria.sandbox import meter
from noria.sizes import MiB

MESSAGES = [
    {"role": "system", "content": " Be <brief>.\nOr not. "},
    {"role": "user", "content": "水車?", "parts": [{"b": 1, "a": [2.5, None]}]},
]
BIG = "{% set big = 'a' * 100000 %}{% set many = range(5000) | list %}"


def render(source, messages=MESSAGES):
    return ChatTemplate(source, Path("chat_template.jinja"), {}).render(messages, None)


def repeated(start, step, end=""):
    loop = f"{{% for i in range(100000) %}}{{% set n.v = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(v={start}) %}}{loop}{end}"


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages }} {{ messages[::-1] | tojson(indent=2) }} {{ 2 ** 10 - 7 % 4 * 3 // 2 }} {{ '-' * 3 }}",
        "{{ 1 ~ none ~ [1, (2,)] ~ missing }} {{ ('<' | safe) + '<' }} {{ {'a': 1}.items() | list }}",
        "{% for a, b in messages[1] | dictsort if a != 'role' %}{{ loop.revindex }}{{ b }}{% endfor %}",
        "{% if messages | selectattr('role', 'eq', 'tool') %}an empty iterator is true{% endif %}",
        "{{ messages | map(attribute='role') | map('upper') | sort(reverse=true) | join(', ') }}",
        "{% for m in messages %}{{ '{}: {c:>9}'.format(m.role, c=m['content'].strip(' .')) }}{% endfor %}",
        "{{ '%s 2024000000 %5.1f' % ('a', 2) }} {{ '%d%%' | format(3) }} {{ '|'.join(messages[0]) }}",
        "{% macro m(x) %}{{ x }}{{ caller() if caller }}{{ m(x - 1) if x }}{% endmacro %}"
        "{% call m(2) %}!{% endcall %}",
        "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else x is odd }}{% endfor %}",
        "{% set a, b = 1, 2 %}{% set t | trim %} {{ a }}{% endset %}{% filter upper %}{{ t }}{% endfilter %}",
        "{{ messages[0].content | indent(2, true) | replace('not', 'so') }} {{ [[1], [2]] | sum(start=[]) }}",
    ],
)
def test_a_template_gives_what_transformers_gives(source):
    (expected,), _ = render_jinja_template([MESSAGES], chat_template=source, add_generation_prompt=True)
    assert render(source) == expected


def test_the_limits_leave_room_for_a_long_conversation():
    messages = [{"role": "user", "content": f"{number:4}" * 1000} for number in range(300)]
    source = (
        "{% set n = namespace(text='', seen=[]) %}{% for m in messages %}"
        "{% set n.text = n.text + m.content %}{% set n.seen = n.seen + [m] %}{% endfor %}{{ n.text }}"
    )
    assert render(source, messages) == "".join(message["content"] for message in messages)


@pytest.mark.parametrize(
    "source",
    [
        "{{ ''.__class__.__mro__ }}",
        "{{ raise_exception.__globals__.keys() }}",
        "{{ (strftime_now | attr('__closure__'))[0] }}",
        "{{ namespace['__init__']['__globals__'] }}",
        "{{ cycler.next.__globals__.os }}",
        "{{ dict.mro() }}",
        "{{ (messages | select).gi_frame.f_globals }}",
        "{{ self._TemplateReference__context.environment }}",
        "{{ '{0.__class__.__mro__}'.format(messages) }}",
        "{{ ('{a.__class__.__mro__}' | attr('format_map'))({'a': 1}) }}",
        "{{ messages | map(attribute='__class__.__mro__') | list }}",
        "{{ messages.append(1) }}",
        "{{ 'a'.encode('idna') }}",
        "{% include 'config.json' %}",
        "{% import 'os' as os %}",
    ],
)
def test_a_template_cannot_reach_python(source):
    with pytest.raises(NoriaError, match=r"unsafe|looks inside|the tag"):
        render(source)


LARGE = [
    "'a' * 10**10",
    "10**10 * [1]",
    "[many] * 20000",
    "9 ** (9 ** 9)",
    "'a' | center(10**10)",
    "'a'.zfill(10**10)",
    "('a' | safe).ljust(10**10)",
    "'%9999999999s' % 'a'",
    "'%(a)9999999999s' | format(a=1)",
    "'%9999999999s' is odd",
    "('%(a)s' * 20000) % {'a': big}",
    "'{:9999999999}'.format(1)",
    "('{0}' * 20000).format(big)",
    "big.replace('a', big)",
    "big | replace('', big)",
    "big.join(big)",
    "many | select | join(big)",
    "('\n' * 100000) | indent(big)",
    "many | tojson(indent=100000)",
    "many | tojson(separators=(big, big))",
    "[1] | batch(10**10, 0) | list",
    "[1] | slice(10**10) | list",
    "many | map('center', 100000) | list",
    "([namespace(v=big)] * 20000) | join(attribute='v')",
    "[big] | sort(attribute='0,' * 20000)",
    "1 | round(-(10**9))",
    "big.strip(big)",
    "big" + " ~ big" * 600,
    "strftime_now('%999Y' * 10000)",
]
GREEDY = [
    *(f"{BIG}{{{{ {expression} }}}}" for expression in LARGE),
    repeated("'a'", "n.v ~ n.v"),
    repeated("'a'", "n.v + n.v"),
    repeated("3", "n.v * n.v"),
    repeated("'\"'", "n.v | tojson"),
    repeated("[]", "[n.v, n.v]", "{{ n.v }}"),
    repeated("()", "(n.v,)", "{{ {n.v: 1} }}"),
    repeated("[]", "n.v | select"),
    BIG + repeated("none", "namespace(last=n.v, text=big[i:])"),
    BIG + "{% for i in many %}{{ big }}{% endfor %}",
    BIG + "{% set text %}{% for i in many %}{{ [big] }}{% endfor %}{% endset %}",
    BIG + "{% macro m(text) %}{{ m(text ~ 'a') }}{% endmacro %}{{ m(big * 4) }}",
    "{{ 1 }}" * 100_000,
    "{{ [" + "1," * 10_000 + "] }}",
]


@pytest.mark.parametrize("source", GREEDY, ids=lambda source: source.removeprefix(BIG)[:60])
def test_a_template_cannot_exhaust_memory(source):
    tracemalloc.start()
    try:
        with pytest.raises(NoriaError, match=r"the limit of (?!\d+ s$)"):
            render(source)
        assert tracemalloc.get_traced_memory()[1] < 48 * MiB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in many %}{% for b in many %}{% for c in many %}{% endfor %}{% endfor %}{% endfor %}",
        "{% for a in many %}{% for b in many if false %}{% endfor %}{% endfor %}",
        "{% macro m(n) %}{% if n %}{% set a = m(n - 1) %}{% set b = m(n - 1) %}{% endif %}{% endmacro %}"
        "{{ m(40) }}",
        "{{ big | select('in', many) | list }}",
        "{{ big | map(attribute='0.' * 50000 ~ '0') | list }}",
    ],
)
def test_a_template_cannot_hang(source, monkeypatch):
    monkeypatch.setattr(meter, "SECONDS", 0.1)
    with pytest.raises(NoriaError, match="runs for longer than the limit"):
        render(BIG + source)


def test_a_template_has_time_to_compare_each_pair_of_messages(monkeypatch):
    monkeypatch.setattr(meter, "SECONDS", 0)
    monkeypatch.setattr(meter, "SECONDS_PER_CHARACTER", 0)
    assert render("{% for message in messages %}.{% endfor %}", MESSAGES * 1000) == "." * 2000


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        ("{{ range(10**9) }}", "Range too big"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        ("{{ " + "(" * 5000 + " }}", "recursion"),
        ("{{ lipsum(10**9) }}", "lipsum"),
        ("{{ 'a' | wordwrap(1) }}", "wordwrap"),
        ("{{ (1).to_bytes(10**10) }}", "to_bytes"),
        ("{{ '\t'.expandtabs(10**9) }}", "expandtabs"),
        ("{{ '%*s' % (10**10, 'a') }}", "width from a value"),
        ("{{ '{:{}}'.format(1, 10**10) }}", "width from a value"),
        ("{% autoescape true %}{% endautoescape %}", "autoescape"),
    ],
    ids=lambda text: text[:40],
)
def test_what_has_no_bound_is_refused_by_name(source, phrase):
    with pytest.raises(NoriaError, match=phrase):
        render(source)
