"""Jinja's sandbox keeps a template from Python. This adds limits on its time and memory."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from types import GeneratorType
from typing import Any

import jinja2
from jinja2 import TemplateError, nodes
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Cycler, Namespace
from jinja2.visitor import NodeTransformer

from noria.sandbox import growth
from noria.sandbox.meter import Meter

LONGEST_SOURCE = 128 << 10
MOST_NODES = 10_000
REFERENCE_BYTES = 8
REFUSED_TAGS: dict[type[nodes.Node], str] = {
    nodes.ScopedEvalContextModifier: "autoescape",
    nodes.Block: "block",
    nodes.Extends: "extends",
    nodes.FromImport: "from",
    nodes.Import: "import",
    nodes.Include: "include",
}

# There is none while a template is compiled, so Jinja cannot work out a large constant then.
_meter: ContextVar[Meter] = ContextVar("meter")


def _read(value: Any) -> Any:
    _meter.get().tick()
    return value


def _made(value: Any) -> Any:
    meter = _meter.get()
    meter.tick()
    meter.size(value)
    return value


def _written(value: Any) -> Any:
    _meter.get().spend(REFERENCE_BYTES)
    return _made(value if isinstance(value, str) else str(value))


def _each(values: Iterable[Any]) -> Iterator[Any]:
    return (_made(value) for value in values)


def _concatenate(parts: Iterable[Any]) -> str:
    meter, texts, characters = _meter.get(), [], 0
    for text in map(str, parts):
        texts.append(text)
        characters += len(text)
        meter.allow(characters)
    whole: str = _made("".join(texts))
    return whole


def _metered(name: str, function: Callable[..., Any], bound: growth.Bound | None) -> Callable[..., Any]:
    first = int(hasattr(function, "jinja_pass_arg"))  # Jinja puts an argument of its own before the value.

    @functools.wraps(function)
    def run(*given: Any, **named: Any) -> Any:
        meter, arguments = _meter.get(), list(given)
        if name in growth.NEED_LISTS:
            arguments[first] = _made(list(arguments[first]))
        if bound:
            meter.allow(bound(meter, *arguments[first:], **named))
        result = function(*arguments, **named)
        if isinstance(result, GeneratorType):
            result = _each(result)
            meter.size(result, sources=[given[first]])
        return _made(result)

    return run


class _OpaqueNamespace(Namespace):
    """Its contents change after it is measured, so they are never written out."""

    def __repr__(self) -> str:
        return "<Namespace>"


class _AddMetering(NodeTransformer):
    """Sends through the meter what Jinja's sandbox has no hook for."""

    def __init__(self) -> None:
        self._nodes = 0

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        self._nodes += 1
        if self._nodes > MOST_NODES:
            raise TemplateError(f"it has more than the limit of {MOST_NODES:,} expressions and statements")
        if tag := REFUSED_TAGS.get(type(node)):
            raise TemplateError(f"it uses the tag {tag}, which Noria does not implement")
        self.generic_visit(node)
        if isinstance(node, nodes.For):
            node.body.insert(0, nodes.ExprStmt(self._through("read", nodes.Const(None))))
            node.test = node.test and self._through("read", node.test)
        if isinstance(node, nodes.Output):
            node.nodes = [self._through("written", part) for part in node.nodes]
        if getattr(node, "ctx", "load") != "load":
            return node
        if isinstance(node, nodes.Concat):
            return self._through("concatenated", self._through("read", nodes.List(node.nodes)))
        is_slice = isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)
        if isinstance(node, nodes.Expr) and (
            is_slice or isinstance(node, nodes.List | nodes.Tuple | nodes.Dict)
        ):
            return self._through("made", node)
        return self._through("read", node) if isinstance(node, nodes.Name) else node

    @staticmethod
    def _through(name: str, node: nodes.Node) -> nodes.Filter:
        """No template can spell a filter's name that has a space."""
        return nodes.Filter(node, f"meter {name}", [], [], None, None, lineno=node.lineno)


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(growth.OPERATORS)
    concat = staticmethod(_concatenate)

    def __init__(self, filters: Mapping[str, Callable[..., Any]], **options: Any) -> None:
        super().__init__(optimized=False, **options)
        known: dict[str, Any] = {**self.filters, **filters}
        self.filters = {name: _metered(name, known[name], bound) for name, bound in growth.FILTERS.items()}
        self.filters |= {"meter read": _read, "meter made": _made, "meter written": _written}
        self.filters["meter concatenated"] = _concatenate
        tests: dict[str, Any] = dict(self.tests)
        self.tests = {name: _metered(name, test, growth.TESTS.get(name)) for name, test in tests.items()}
        self.globals["namespace"] = _OpaqueNamespace
        del self.globals["lipsum"]

    def load(self, source: str) -> jinja2.Template:
        if len(source) > LONGEST_SOURCE:
            raise TemplateError(f"it is longer than the limit of {LONGEST_SOURCE:,} characters")
        tree = _AddMetering().visit(self.parse(source))
        assert isinstance(tree, nodes.Template)
        tree.set_lineno(1).set_environment(self)
        return self.from_string(tree)

    def run(self, template: jinja2.Template, **variables: Any) -> str:
        token = _meter.set(Meter(variables, len(variables["messages"])))
        try:
            return template.render(variables)
        finally:
            _meter.reset(token)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if isinstance(obj, str):
            return attr in growth.TEXT_METHODS
        if isinstance(obj, dict | list | tuple):
            return attr in growth.COLLECTION_METHODS
        is_jinjas = isinstance(obj, Namespace | LoopContext | Cycler | Macro)
        return is_jinjas and super().is_safe_attribute(obj, attr, value)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        """Jinja asks this before it asks whether an attribute is safe."""
        wrapped = super().wrap_str_format(value)
        return wrapped if wrapped and value.__name__ in growth.TEXT_METHODS else None

    def getitem(self, obj: Any, argument: Any) -> Any:
        """Filters such as `join` and `sort` come here for each item, and may copy what they get."""
        meter, value = _meter.get(), super().getitem(obj, argument)
        meter.tick()
        if not isinstance(obj, dict | list | tuple | str):  # The value is no part of the item's size.
            meter.spend(meter.size(value).characters)
        return value

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if bound := growth.OPERATORS[operator]:
            meter = _meter.get()
            meter.allow(bound(meter, left, right))
        return _made(super().call_binop(context, operator, left, right))

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        method = getattr(function, "__wrapped__", function)
        text = getattr(method, "__self__", None)
        if isinstance(text, str) and (bound := growth.TEXT_METHODS[method.__name__]):
            if method.__name__ == "join":
                arguments = tuple(map(list, arguments))
            meter = _meter.get()
            own = {name: value for name, value in named.items() if name not in ("_loop_vars", "_block_vars")}
            meter.allow(bound(meter, text, *arguments, **own))
        return _made(super().call(context, function, *arguments, **named))
