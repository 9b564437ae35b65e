"""Check request bodies against the types in each vendor's own SDK.

Reads JSON Lines of {"dialect": ..., "body": ...} from standard input and prints one verdict a line:
"ok", or what is wrong. A key that the SDK does not declare is an error. Nothing is sent anywhere.
"""

import collections.abc
import importlib
import json
import sys
import types
import typing
from collections.abc import Callable
from functools import cache
from typing import Any

import ollama
import pydantic
import typing_extensions
from anthropic.types import message_create_params
from cohere.v2.raw_client import RawV2Client
from google.genai import types as genai
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params

Json = dict[str, Any]
WRAPPERS = (typing.Annotated, typing_extensions.Required, typing_extensions.NotRequired)


class Mismatch(ValueError):
    """A value that its type does not allow."""


@cache
def declared(kind: Any) -> tuple[Json, set[str]]:
    """The fields of a typed dictionary or a model, and those that must be present."""
    if typing_extensions.is_typeddict(kind):
        hints = typing_extensions.get_type_hints(kind, include_extras=True)
        marks: Json = {key: typing.get_origin(hint) for key, hint in hints.items()}
        return hints, {
            key for key, mark in marks.items() if mark is typing_extensions.Required
        }
    fields = {field.alias or key: field for key, field in kind.model_fields.items()}
    required = {key for key, field in fields.items() if field.is_required()}
    return {key: field.annotation for key, field in fields.items()}, required


def check_object(value: Any, hints: Json, required: set[str], path: str) -> None:
    if not isinstance(value, dict):
        raise Mismatch(f"{path} is not an object")
    if odd := (value.keys() - hints.keys()) | (required - value.keys()):
        raise Mismatch(f"{path} has unknown or missing keys {sorted(odd)}")
    for key, inner in value.items():
        check(inner, hints[key], f"{path}.{key}")


def check_union(value: Any, choices: tuple[Any, ...], path: str) -> None:
    problems = []
    for choice in choices:
        try:
            return check(value, choice, path)
        except Mismatch as problem:
            problems.append(str(problem))
    raise Mismatch(max(problems, key=lambda problem: problem.index(" ")))


def check(value: Any, kind: Any, path: str = "body") -> None:
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, typing_extensions.TypeAliasType):
        check(value, kind.__value__, path)
    elif kind is ollama.Image:  # travels as base64 text
        check(value, str, path)
    elif origin in WRAPPERS:
        check(value, args[0], path)
    elif origin in (typing.Union, types.UnionType):
        check_union(value, args, path)
    elif origin in (typing.Literal, typing_extensions.Literal):
        if value not in args:
            raise Mismatch(f"{path} is not one of {args}")
    elif origin in (dict, collections.abc.Mapping):
        keys = value if isinstance(value, dict) else {}
        check_object(value, dict.fromkeys(keys, args[1]), set(), path)
    elif origin is not None:
        if not isinstance(value, list):
            raise Mismatch(f"{path} is not a list")
        for index, item in enumerate(value):
            check(item, args[0], f"{path}[{index}]")
    elif typing_extensions.is_typeddict(kind) or hasattr(kind, "model_fields"):
        check_object(value, *declared(kind), path)
    elif kind not in (Any, object) and not isinstance(value, kind):
        raise Mismatch(f"{path} is not {kind}")


def without(body: Json, *keys: str) -> Json:
    return {key: value for key, value in body.items() if key not in keys}


def check_chat(body: Json) -> None:
    # OpenRouter's field, which only goes back to a model that sent it.
    messages = [without(message, "reasoning_details") for message in body["messages"]]
    check(
        body | {"messages": messages},
        completion_create_params.CompletionCreateParamsStreaming,
    )


class GeminiBody(pydantic.BaseModel, extra="forbid"):
    systemInstruction: genai.Content | None = None
    tools: list[genai.Tool] | None = None
    contents: list[genai.Content]
    generationConfig: genai.GenerationConfig


def check_cohere(body: Json) -> None:
    hints = typing.get_type_hints(RawV2Client.chat_stream) | {
        "stream": typing.Literal[True]
    }
    check_object(body, hints, {"model", "messages"}, "body")


def check_ollama(body: Json) -> None:
    # The server's own request type has these two; its Python client does not.
    request = importlib.import_module("ollama._types").ChatRequest
    check_object(
        without(body, "truncate", "shift", "tools"), *declared(request), "body"
    )
    check(body["messages"], list[ollama.Message])
    check(body["options"], ollama.Options)
    for tool in body.get("tools", []):
        ollama.Tool.model_validate(tool)


def check_converse(body: Json) -> None:
    service = importlib.import_module("botocore.session").Session().get_service_model
    shape = service("bedrock-runtime").operation_model("ConverseStream").input_shape
    validator = importlib.import_module("botocore.validate").ParamValidator()
    report = validator.validate(body | {"modelId": "in-the-path"}, shape)
    if report.has_errors():
        raise Mismatch(report.generate_report())


CHECKS: dict[str, Callable[[Json], object]] = {
    "anthropic": lambda body: check(
        body, message_create_params.MessageCreateParamsStreaming
    ),
    "openai-chat": check_chat,
    "openai-responses": lambda body: check(
        body, response_create_params.ResponseCreateParamsStreaming
    ),
    "gemini": lambda body: GeminiBody.model_validate_json(json.dumps(body)),
    "cohere": check_cohere,
    "ollama": check_ollama,
    "bedrock-converse": check_converse,
}


def main() -> None:
    for case in [json.loads(line) for line in sys.stdin.buffer]:
        try:
            CHECKS[case["dialect"]](case["body"])
            print("ok")
        except ValueError as problem:
            print(" ".join(str(problem).split()))


if __name__ == "__main__":
    main()
