"""Under `blackreel replay`, a wrapped tool returns its recorded result instead of executing.

    @recorded
    def refund(order: str) -> dict[str, str]: ...

Otherwise it executes normally. Copy this file into your app: it needs only the standard library.
"""

import ast
import contextlib
import dataclasses
import datetime
import enum
import functools
import inspect
import json
import os
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

__all__ = ["NoRecordedResult", "RecordedError", "declare_wrapped", "recorded"]

Tool = TypeVar("Tool", bound=Callable[..., Any])

_LIVE = object()
_TIMEOUT_SECONDS = 60
_wrapped_tool_names: list[str] = []


class RecordedError(Exception):
    """The tool failed in the recording, with this message."""


class NoRecordedResult(RuntimeError):
    """The recording has no result for this call, and the tool has not run."""


@overload
def recorded(tool: Tool, /) -> Tool: ...
@overload
def recorded(
    *,
    name: str | None = None,
    decode: Callable[[str], Any] | None = None,
    error: Callable[[str], Exception] = RecordedError,
) -> Callable[[Tool], Tool]: ...
def recorded(
    tool: Tool | None = None,
    /,
    *,
    name: str | None = None,
    decode: Callable[[str], Any] | None = None,
    error: Callable[[str], Exception] = RecordedError,
) -> Tool | Callable[[Tool], Tool]:
    """Wraps a function or a coroutine function.

    `name` is the tool name in the model's requests, and defaults to the function's name. `decode`
    converts the recorded result text to the return value. By default, the text is returned
    unchanged if the return annotation is `str`, and is otherwise parsed as JSON or a Python literal
    if possible. `error` creates the exception for a recorded failure.
    """

    def wrap_tool(tool: Tool) -> Tool:
        signature = inspect.signature(tool)
        tool_name = name or tool.__name__
        decode_result = decode or (
            str if signature.return_annotation in (str, "str") else _parse_result
        )

        def fetch_recorded_result(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if not _get_replay_url():
                return _LIVE
            arguments = _serialize_arguments(signature.bind(*args, **kwargs))
            response = _post_json("/result", {"name": tool_name, "arguments": arguments})
            if response["live"]:
                return _LIVE
            if response["failed"]:
                raise error(response["text"])
            return decode_result(response["text"])

        def call_sync(*args: Any, **kwargs: Any) -> Any:
            value = fetch_recorded_result(args, kwargs)
            return tool(*args, **kwargs) if value is _LIVE else value

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            # The blocking loopback request preserves the order of concurrent calls.
            value = fetch_recorded_result(args, kwargs)
            return await tool(*args, **kwargs) if value is _LIVE else value

        _wrapped_tool_names.append(tool_name)
        declare_wrapped()
        is_async = inspect.iscoroutinefunction(tool)
        return cast(Tool, functools.wraps(tool)(call_async if is_async else call_sync))

    return wrap_tool(tool) if tool else wrap_tool


def declare_wrapped() -> None:
    """Registers the wrapped tools with the replay server, so that they need no `--run-tools`.

    `recorded` calls this. Call it again if the replay starts later, such as in a test fixture.
    """
    if _get_replay_url():
        _post_json("/tools", {"names": _wrapped_tool_names})


def _get_replay_url() -> str:
    return os.environ.get("BLACKREEL_REPLAY_URL", "")


def _post_json(path: str, body: dict[str, Any]) -> Any:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    data = json.dumps(body).encode()
    try:
        with opener.open(_get_replay_url() + path, data, _TIMEOUT_SECONDS) as response:
            return json.load(response)
    except urllib.error.HTTPError as http_error:
        with http_error:
            raise NoRecordedResult(json.load(http_error)["error"]["message"]) from None


def _serialize_arguments(bound: inspect.BoundArguments) -> dict[str, Any]:
    arguments = {}
    for name, value in bound.arguments.items():
        is_var_keyword = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        for key, argument in (value if is_var_keyword else {name: value}).items():
            # Skip unserializable values, such as `self` or a framework context: they are not
            # model-generated arguments.
            with contextlib.suppress(TypeError, ValueError, RecursionError):
                arguments[key] = json.loads(json.dumps(argument, default=_to_json, allow_nan=False))
    return arguments


def _to_json(value: Any) -> Any:
    """Converts `value`, which a framework has deserialized, back to its JSON representation."""
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_unset=True, by_alias=True)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.datetime):
        return value.isoformat().replace("+00:00", "Z")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return str(value)


def _parse_result(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return text
