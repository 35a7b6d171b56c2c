"""Checks a request's body against its model, and names what is wrong."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from noria._core import NoriaError
from noria.json_size import DEEPEST, size_of

# Each costs far more memory than its text, and so does each fault.
MOST_CONTAINERS = 40_000
MOST_MEMBERS = 64

Item = TypeVar("Item")
Items = Annotated[list[Item], Field(fail_fast=True)]


class ApiError(NoriaError):
    def __init__(
        self, message: str, status: int = 400, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param


class Shape(BaseModel):
    """A member that is not listed might change the answer, so it is refused. Null means unset."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, members: Any) -> Any:
        if not isinstance(members, dict):
            return members
        if len(members) > MOST_MEMBERS:
            raise ValueError(f"it has more than {MOST_MEMBERS} members")
        return {name: value for name, value in members.items() if value is not None}


Body = TypeVar("Body", bound=Shape)


def parse(shape: type[Body], body: Any) -> Body:
    depth, containers = size_of(body)
    if depth > DEEPEST or containers > MOST_CONTAINERS:
        raise ApiError(f"a body may have {MOST_CONTAINERS} objects and lists, nested {DEEPEST} deep")
    try:
        return shape.model_validate(body)
    except ValidationError as error:
        # Of a union's alternatives, the one that got furthest says the most.
        fault = max(error.errors(include_input=False), key=lambda fault: len(fault["loc"]))
    path = ".".join(
        str(part) for part in fault["loc"] if "[" not in str(part) and not str(part)[:1].isupper()
    )
    if fault["type"] == "extra_forbidden":
        raise ApiError(
            f"Noria does not support the parameter {path:.100}",
            code="unsupported_parameter",
            param=path[:100],
        )
    raise ApiError(f"{path or 'the body':.100}: {fault['msg']}", param=path[:100] or None)


def refuse_unless(is_harmless: bool, name: str, remedy: str = "") -> None:
    if not is_harmless:
        raise ApiError(
            f"Noria does not support this value of {name}{remedy}", code="unsupported_value", param=name
        )
