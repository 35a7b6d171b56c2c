"""The bodies of OpenAI's chat completions and completions, and the calls that they ask for."""

from typing import Annotated, Any, Literal, cast

from pydantic import Field, field_validator

from noria.api.call import Call, prepare
from noria.api.chat_parts import MOST_MESSAGES, Message, Stops, ToolList
from noria.api.errors import ApiError, Items, Shape, refuse_unless
from noria.api.tools import Tools, tools_for
from noria.llm import LLM
from noria.settings import GenerationOptions, merge_options

MOST_ANSWERS = 128
MOST_BIASES = 4096
COMPLETION_TOKENS = 16

Count = Annotated[int, Field(ge=0, lt=1 << 31)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Repetition = Annotated[float, Field(ge=0.01, le=100)]
Temperature = Annotated[float, Field(ge=0, le=100)]
Top = Annotated[int, Field(ge=0, le=20)]

# These are Noria's options too.
SAME_NAMES = {
    "max_tokens",
    "temperature",
    "top_p",
    "min_p",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
}


class StreamOptions(Shape):
    include_usage: bool = False
    include_obfuscation: bool = False


class JsonSchema(Shape):
    content: dict[str, Any] = Field(alias="schema", default_factory=dict)
    name: str = ""
    description: str = ""
    strict: bool = False


class ResponseFormat(Shape):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    def as_schema(self) -> dict[str, Any] | None:
        if self.type != "json_schema":
            return {"type": "object"} if self.type == "json_object" else None
        if self.json_schema is None:
            raise ApiError("response_format lacks its json_schema", param="response_format")
        return self.json_schema.content


class Request(Shape):
    max_tokens: Count | None = None
    temperature: Temperature | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=1 << 31)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    repetition_penalty: Repetition | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    logit_bias: (
        dict[Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]] | None
    ) = None
    seed: int | None = None
    stop: Annotated[str, Field(max_length=256)] | Stops | None = None
    n: Annotated[int, Field(ge=1, le=MOST_ANSWERS)] = 1
    response_format: ResponseFormat | None = None
    stream: bool = False
    stream_options: StreamOptions = Field(default_factory=StreamOptions)

    # None of these changes the answer. There is one model, whatever it is called.
    model: str = ""
    user: Any = None
    metadata: Any = None
    store: Any = None
    service_tier: Any = None
    safety_identifier: Any = None
    prompt_cache_key: Any = None
    prompt_cache_retention: Any = None

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _few_enough(cls, biases: Any) -> Any:
        if isinstance(biases, dict) and len(biases) > MOST_BIASES:
            raise ValueError(f"it has more than {MOST_BIASES} tokens")
        return biases

    def options(self, defaults: GenerationOptions) -> GenerationOptions:
        given = cast(GenerationOptions, self.model_dump(include=SAME_NAMES))
        given["top_p"] = None if self.top_p is None else max(self.top_p, 1e-9)
        given["top_k"] = None if self.top_k is None else max(self.top_k, 0)
        given["seed"] = None if self.seed is None else self.seed % (1 << 64)
        given["stop"] = self.stop or None
        given["logit_bias"] = {int(token): bias for token, bias in (self.logit_bias or {}).items()} or None
        given["json_schema"] = self.response_format.as_schema() if self.response_format else None
        is_free = given["json_schema"] is None and self.stop is None
        return merge_options(defaults if is_free else defaults | {"stop": None}, given)

    def call(self, llm: LLM, defaults: GenerationOptions) -> Call:
        raise NotImplementedError


class NamedFunction(Shape):
    name: str


class NamedTool(Shape):
    type: Literal["function"]
    function: NamedFunction


class TemplateOptions(Shape):
    enable_thinking: bool | None = None


class ChatRequest(Request):
    messages: Annotated[Items[Message], Field(min_length=1, max_length=MOST_MESSAGES)]
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: Top | None = None
    tools: ToolList = Field(default_factory=list)
    tool_choice: Literal["none", "auto", "required"] | NamedTool = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
    chat_template_kwargs: TemplateOptions = Field(default_factory=TemplateOptions)
    modalities: Items[Literal["text"]] | None = None
    prediction: Any = None  # It only speeds an answer up.

    def call(self, llm: LLM, defaults: GenerationOptions) -> Call:
        if self.top_logprobs and not self.logprobs:
            raise ApiError("top_logprobs needs logprobs to be true", param="top_logprobs")
        refuse_unless(
            self.reasoning_effort in (None, "none", "medium"), "reasoning_effort", "; it has none and medium"
        )
        think = (
            self.reasoning_effort != "none"
            if self.reasoning_effort
            else self.chat_template_kwargs.enable_thinking
        )
        options = merge_options(
            self.options(defaults),
            {
                "max_tokens": self.max_completion_tokens,
                "think": think,
                "logprobs": self.top_logprobs or 0 if self.logprobs else None,
            },
        )
        tools = self._tools(llm, options)
        messages = [message.for_template() for message in self.messages]
        return Call([prepare(llm, messages, options)], self.n, is_chat=True, tools=tools)

    def _tools(self, llm: LLM, options: GenerationOptions) -> Tools | None:
        """Adds to the options what they need."""
        choice = self.tool_choice
        if choice == "none" or (choice == "auto" and not self.tools):
            return None
        if options.get("json_schema") is not None:
            raise ApiError("Noria cannot combine response_format with tools", param="response_format")
        wanted = choice.function.name if isinstance(choice, NamedTool) else None
        schemas = {
            tool.function.name: tool.function.parameters
            for tool in self.tools
            if wanted in (None, tool.function.name)
        }
        if not schemas:
            raise ApiError("tool_choice asks for a tool that is not among the tools", param="tool_choice")
        is_strict = any(tool.function.strict for tool in self.tools)
        refuse_unless(
            choice != "auto" or not is_strict,
            "strict",
            '; it holds only with a tool_choice of "required" or a name',
        )
        tools = tools_for(llm, schemas, choice != "auto", None if self.parallel_tool_calls else 1)
        options["tools"] = [tool.for_template() for tool in self.tools]
        if choice != "auto":
            options |= {"json_schema": tools.schema(), "stop": self.stop or None}
        return tools


class CompletionRequest(Request):
    prompt: str | Items[int] | Annotated[Items[str | Items[int]], Field(max_length=MOST_ANSWERS)]
    echo: bool = False
    logprobs: Top | None = None
    best_of: int | None = None
    suffix: str = ""

    @property
    def prompts(self) -> list[Any]:
        is_many = isinstance(self.prompt, list) and self.prompt and not isinstance(self.prompt[0], int)
        return list(self.prompt) if is_many else [self.prompt]

    def call(self, llm: LLM, defaults: GenerationOptions) -> Call:
        refuse_unless(self.best_of in (None, self.n), "best_of")
        refuse_unless(not self.suffix, "suffix")
        if len(self.prompts) * self.n > MOST_ANSWERS:
            raise ApiError(f"a request may ask for at most {MOST_ANSWERS} answers", param="n")
        options = self.options(merge_options({"max_tokens": COMPLETION_TOKENS}, defaults))
        options |= {"raw": True, "system": None, "think": None, "logprobs": self.logprobs}
        options["prompt_logprobs"] = self.logprobs if self.echo else None
        return Call([prepare(llm, prompt, options) for prompt in self.prompts], self.n)


ENDPOINTS: dict[str, type[Request]] = {
    "/v1/chat/completions": ChatRequest,
    "/v1/completions": CompletionRequest,
}
