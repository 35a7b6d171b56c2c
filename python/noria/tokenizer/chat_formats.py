"""The chat formats that older checkpoints build in Python, having no template.

Each function gives its family's format, or None for a base model.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from noria._core import NoriaError
from noria.tokenizer.config import TokenizerConfig
from noria.tokenizer.vocabulary import Vocabulary

# Token ids, and stretches of text that are each encoded alone.
Parts = list[int | str]
# Roles and their words.
Turns = list[tuple[str, str]]


@dataclass(frozen=True)
class ChatFormat:
    build: Callable[[Turns], Parts]
    roles: tuple[str, ...] = ("system", "user", "assistant")

    def render(
        self, messages: Sequence[Mapping[str, Any]], think: bool | None, tools: Any = None, today: Any = None
    ) -> Parts:
        """Returns the conversation, ready for the assistant's next turn."""
        if tools:
            raise NoriaError("this model's chat format has no place for tools")
        if think:
            raise NoriaError("thinking cannot be turned on: this model's chat format has no such mode")
        if not all(isinstance(m, Mapping) and isinstance(m.get("content"), str) for m in messages):
            raise NoriaError("each message must be a dictionary with a role, and text as its content")
        if unknown := [m.get("role") for m in messages if m.get("role") not in self.roles]:
            known = ", ".join(self.roles)
            raise NoriaError(f"this model's chat format has no role {unknown[0]!r}; it has {known}")
        return self.build([(message["role"], message["content"]) for message in messages])


Finder = Callable[[TokenizerConfig, Vocabulary], ChatFormat | None]


def _ids(config: TokenizerConfig, vocabulary: Vocabulary, *names: str) -> list[int]:
    tokens = {name: token for name in names if (token := vocabulary.token_id(name)) is not None}
    if missing := [name for name in names if name not in tokens]:
        raise NoriaError(f"the tokenizer in {config.folder} lacks {missing[0]}, which its chat format needs")
    return list(tokens.values())


def qwen(config: TokenizerConfig, vocabulary: Vocabulary) -> ChatFormat | None:
    kind = config.generation.get("chat_format", "raw")
    if kind == "raw":
        return None
    if kind != "chatml":
        raise NoriaError(f"{config.folder / 'generation_config.json'}: Noria has no chat_format {kind!r}")
    start, end = _ids(config, vocabulary, "<|im_start|>", "<|im_end|>")

    def build(turns: Turns) -> Parts:
        if turns[0][0] != "system":
            turns = [("system", "You are a helpful assistant."), *turns]
        parts: Parts = []
        for role, words in turns:
            parts += [start, role, "\n", words, end, "\n"]
        return [*parts, start, "assistant", "\n"]

    return ChatFormat(build)


def chatglm_name(config: TokenizerConfig) -> str:
    """Such as chatglm3-6b-base. CodeGeeX 2 is a base model with ChatGLM 2's tokenizer."""
    found = re.search(r"(chatglm[23]|codegeex)[^/]*", "/".join(config.names()))
    return found[0] if found else ""


def chatglm2(config: TokenizerConfig, vocabulary: Vocabulary) -> ChatFormat | None:
    if not chatglm_name(config).startswith("chatglm2"):
        return None
    start = _ids(config, vocabulary, "[gMASK]", "sop")

    def build(turns: Turns) -> Parts:
        if [role for role, _ in turns] != ["user", "assistant"] * (len(turns) // 2) + ["user"]:
            raise NoriaError(
                "ChatGLM 2 needs the user and the assistant in turn, with the user first and last"
            )
        rounds = (
            f"[Round {index // 2 + 1}]\n\n问\uff1a{words}\n\n答\uff1a" if role == "user" else f"{words}\n\n"
            for index, (role, words) in enumerate(turns)
        )
        return [*start, "".join(rounds)]

    return ChatFormat(build, ("user", "assistant"))


def chatglm3(config: TokenizerConfig, vocabulary: Vocabulary) -> ChatFormat | None:
    if "base" in chatglm_name(config):
        return None
    roles = ("system", "user", "assistant", "observation")
    marks = dict(zip(roles, _ids(config, vocabulary, *(f"<|{role}|>" for role in roles)), strict=True))
    start = _ids(config, vocabulary, "[gMASK]", "sop")

    def build(turns: Turns) -> Parts:
        parts: Parts = [*start]
        for role, words in turns:
            parts += [marks[role], "\n", words]
        return [*parts, marks["assistant"]]

    return ChatFormat(build, roles)


def baichuan(config: TokenizerConfig, vocabulary: Vocabulary) -> ChatFormat | None:
    if config.generation.get("user_token_id") is None:
        return None
    marks: dict[str, Any] = {
        role: config.generation.get(f"{role}_token_id") for role in ("user", "assistant")
    }
    if not all(type(token) is int and 0 <= token < 1 << 31 for token in marks.values()):
        path = config.folder / "generation_config.json"
        raise NoriaError(f"{path}: user_token_id and assistant_token_id must be token ids")

    def build(turns: Turns) -> Parts:
        if any(role == "system" for role, _ in turns[1:]):
            raise NoriaError("Baichuan takes a system message only at the start")
        parts: Parts = []
        for role, words in turns:
            parts += [words] if role == "system" else [marks[role], words]
        return parts if turns[-1][0] == "assistant" else [*parts, marks["assistant"]]

    return ChatFormat(build)


def _internlm_chats(config: TokenizerConfig, end_of_turn: int | None) -> bool:
    """Some chat models differ from their base models in nothing but their names."""
    return end_of_turn in config.end_ids() or any(
        re.search("internlm.*chat", name) for name in config.names()
    )


def internlm(config: TokenizerConfig, vocabulary: Vocabulary) -> ChatFormat | None:
    if not _internlm_chats(config, vocabulary.token_id("<eoa>")):
        return None
    start, end = _ids(config, vocabulary, "<s>", "<eoa>")
    marks = {"system": "<|System|>:", "user": "<|User|>:", "assistant": "<|Bot|>:"}

    def build(turns: Turns) -> Parts:
        parts: Parts = [start]
        text = ""
        for role, words in turns:
            text += marks[role] + words
            if role == "assistant":
                parts += [text, end]
                text = ""
            text += "\n"
        return [*parts, text + marks["assistant"]]

    return ChatFormat(build)


def internlm2(config: TokenizerConfig, vocabulary: Vocabulary) -> ChatFormat | None:
    if not _internlm_chats(config, vocabulary.token_id("<|im_end|>")):
        return None
    first, start, end = _ids(config, vocabulary, "<s>", "<|im_start|>", "<|im_end|>")

    def build(turns: Turns) -> Parts:
        parts: Parts = [first]
        for role, words in turns:
            parts += [start, f"{role}\n{words}", end, "\n"]
        return [*parts, start, "assistant\n"]

    return ChatFormat(build)
