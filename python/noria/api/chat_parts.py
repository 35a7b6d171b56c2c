"""What OpenAI's and Ollama's chats have in common: messages and tools."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from noria.api.errors import ApiError, Items, Shape

MOST_MESSAGES = 10_000
MOST_TOOLS = 512
Stops = Annotated[Items[Annotated[str, Field(min_length=1, max_length=256)]], Field(max_length=32)]


class Function(Shape):
    name: Annotated[str, Field(pattern=r"^[\w.-]{1,128}$")]
    description: str | None = None
    parameters: dict[str, Any] = Field(default_factory=dict)
    strict: bool = False


class Tool(Shape):
    type: Literal["function"] = "function"
    function: Function

    def for_template(self) -> dict[str, Any]:
        return {
            "type": self.type,
            "function": self.function.model_dump(exclude_unset=True, exclude={"strict"}),
        }


class CalledFunction(Shape):
    name: str
    arguments: str | dict[str, Any] = "{}"
    index: Any = None
    parsed_arguments: Any = None


class PastCall(Shape):
    function: CalledFunction
    id: str | None = None
    type: Literal["function"] = "function"
    index: Any = None

    def for_template(self) -> dict[str, Any]:
        """Templates take the arguments as an object."""
        arguments = self.function.arguments
        try:
            arguments = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
        except (ValueError, RecursionError):
            raise ApiError(
                "the arguments of an earlier tool call are not valid JSON", param="messages"
            ) from None
        call = {"type": self.type, "function": {"name": self.function.name, "arguments": arguments}}
        return call if self.id is None else call | {"id": self.id}


class Message(Shape):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Items[dict[str, Any]] = ""
    tool_calls: Items[PastCall] = Field(default_factory=list)
    tool_call_id: str | None = None
    name: str | None = None
    tool_name: str | None = None
    reasoning_content: str | None = None
    thinking: str | None = None
    images: list[Any] = Field(default_factory=list)

    # Clients send these back as they got them.
    refusal: Any = None
    annotations: Any = None
    parsed: Any = None

    def for_template(self) -> dict[str, Any]:
        parts = [{"type": "text", "text": self.content}] if isinstance(self.content, str) else self.content
        if self.images or any(
            part.get("type") != "text" or not isinstance(part.get("text"), str) for part in parts
        ):
            raise ApiError("Noria takes only text in a message: no images, audio or files", param="messages")
        message = {
            "role": "system" if self.role == "developer" else self.role,
            "content": "\n".join(part["text"] for part in parts),
            "tool_calls": [call.for_template() for call in self.tool_calls] or None,
            "tool_call_id": self.tool_call_id,
            "name": self.name or self.tool_name,
            "reasoning_content": self.reasoning_content or self.thinking,
        }
        return {name: value for name, value in message.items() if value is not None}


ToolList = Annotated[Items[Tool], Field(max_length=MOST_TOOLS)]
