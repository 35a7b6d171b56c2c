"""The objects of transformers that go with a model. None of them runs a checkpoint's code."""

import importlib
import sys
from pathlib import Path
from typing import Any

from noria._core import NoriaError
from noria.files import read_json
from noria.llm import LLM


def require(package: str, member: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise NoriaError(f"AutoModel.{member} needs {package}: pip install {package}") from None


def _from_pretrained(auto_class: Any, path: Path) -> Any:
    if path.is_file():
        return auto_class.from_pretrained(path.parent, gguf_file=path.name, trust_remote_code=False)
    return auto_class.from_pretrained(path, trust_remote_code=False)


def load_config(path: Path) -> Any:
    transformers = require("transformers", "config")
    settings = {} if path.is_file() else read_json(path / "config.json")
    if path.is_file() or settings.get("model_type") in transformers.CONFIG_MAPPING:
        return _from_pretrained(transformers.AutoConfig, path)
    return transformers.PreTrainedConfig.from_dict(settings)


def load_tokenizer(llm: LLM) -> Any:
    transformers = require("transformers", "tokenizer")
    own = llm.tokenizer  # Refuses a model without one, for which transformers makes up an empty one.
    path = llm.folder
    has_code = path.is_dir() and "auto_map" in read_json(path / "tokenizer_config.json")
    if has_code and not (path / "tokenizer.json").exists():
        from noria.auto_model.own_tokenizer import OwnTokenizer

        tokenizer = OwnTokenizer(own, path, llm.plan.vocabulary)
    else:
        tokenizer = _from_pretrained(transformers.AutoTokenizer, path)
    if own.template_source:
        tokenizer.chat_template = _templates(tokenizer.chat_template, own.template_source)
    tokenizer.__class__ = _with_host_tensors(type(tokenizer))
    return tokenizer


def _templates(published: Any, source: str) -> Any:
    """An adapter's template takes the place of the model's."""
    return published if isinstance(published, dict) and source in published.values() else source


def _on_host(encoded: Any) -> Any:
    if "torch" not in sys.modules:
        return encoded
    from noria.auto_model.cardless import on_host

    return on_host(encoded)


def _with_host_tensors(base: Any) -> Any:
    """A subclass whose tensors survive `.cuda()` without a card. It is saved and pickled as its base."""

    class Tokenizer(base):  # type: ignore[misc]
        def __call__(self, *arguments: Any, **keywords: Any) -> Any:
            return _on_host(super().__call__(*arguments, **keywords))

        def encode(self, *arguments: Any, **keywords: Any) -> Any:
            return _on_host(super().encode(*arguments, **keywords))

        def __reduce_ex__(self, protocol: Any) -> Any:
            return object.__new__, (base,), self.__getstate__()

    Tokenizer.__name__ = base.__name__
    return Tokenizer
