"""What a checkpoint's JSON files say about its tokenizer."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from noria._core import NoriaError
from noria.files import read_json

UTF8_TEXT = re.compile(r"[^\ud800-\udfff]+")


@dataclass(frozen=True)
class AddedToken:
    """A name that is one token wherever it is written. A special one never shows in decoded text."""

    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False


def _token_text(entry: Any) -> str | None:
    text = entry.get("content") if isinstance(entry, dict) else entry
    return text if isinstance(text, str) and UTF8_TEXT.fullmatch(text) else None


def _added_token(entry: Any, special: bool) -> AddedToken:
    flags = entry if isinstance(entry, dict) else {}
    return AddedToken(
        _token_text(entry) or "",
        special,
        **{name: bool(flags.get(name)) for name in ("lstrip", "rstrip", "single_word")},
        normalized=bool(flags.get("normalized", not special)),
    )


class TokenizerConfig:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model = read_json(folder / "config.json")
        self.generation = read_json(folder / "generation_config.json")
        self.settings = read_json(folder / "tokenizer_config.json")
        if "added_tokens_decoder" not in self.settings:
            self.settings |= read_json(folder / "special_tokens_map.json")
        self.model_type = str(self.model.get("model_type"))
        declared = self.settings.get("tokenizer_class") or self.model.get("tokenizer_class") or ""
        self.class_name = str(declared).removesuffix("Fast")

    def roles(self, defaults: dict[str, str]) -> dict[str, str]:
        """The tokens that have a role, such as {"eos_token": "</s>"}."""
        entries = (defaults | self.settings).items()
        return {
            role: text for role, entry in entries if role.endswith("_token") and (text := _token_text(entry))
        }

    def special_tokens(self, defaults: dict[str, str]) -> list[AddedToken]:
        """The special tokens that are given by name, without an id."""
        entries = [self.settings.get(role, text) for role, text in self.roles(defaults).items()]
        extra = self.settings.get("extra_special_tokens") or self.settings.get("additional_special_tokens")
        if isinstance(extra, list | dict):
            entries += extra.values() if isinstance(extra, dict) else extra
        return [_added_token(entry, special=True) for entry in entries if _token_text(entry)]

    def added_tokens(self) -> dict[int, AddedToken]:
        """The tokens that are given with an id."""
        path = self.folder / "tokenizer_config.json"
        listed = self.settings.get("added_tokens_decoder")
        if listed is None:
            path = self.folder / "added_tokens.json"
            special = {token.content for token in self.special_tokens({})}
            listed = {
                str(i): {"content": name, "special": name in special} for name, i in read_json(path).items()
            }
        if not isinstance(listed, dict) or not all(
            index.isdecimal() and len(index) < 10 and isinstance(entry, dict) and _token_text(entry)
            for index, entry in listed.items()
        ):
            raise NoriaError(f"{path}: each added token must have an id and some text")
        return {
            int(index): _added_token(entry, bool(entry.get("special"))) for index, entry in listed.items()
        }

    def end_ids(self) -> list[int]:
        values = (file.get("eos_token_id") for file in (self.model, self.generation))
        listed = (value if isinstance(value, list) else [value] for value in values)
        return [token for tokens in listed for token in tokens if isinstance(token, int)]

    def names(self) -> list[str]:
        """What the model is called, in lower case: by its files, then by its folder or hub id."""
        folder = self.folder.resolve()
        home = folder.parents[1] if folder.parent.name == "snapshots" else folder
        names = (self.model.get("_name_or_path"), self.settings.get("name_or_path"), home.name)
        return [Path(name).name.lower() for name in names if isinstance(name, str)]
