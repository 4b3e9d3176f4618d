"""YAML files that people type, validated into frozen models, with one helpful message for a mistake."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Self, TypeVar

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from vital.errors import VitalError, unknown_name

VERSION = 1
MAX_BYTES = 1_000_000
MAX_DEPTH = 40
MAX_VALUES = 100_000  # counted after aliases are expanded

T = TypeVar("T", bound=BaseModel)
KeyPath = tuple[str | int, ...]

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_EXPECTED = {
    "float": "a number",
    "int": "a whole number",
    "bool": "true or false",
    "string": "text",
    "path": "a file name",
    "tuple": "a list such as [a, b]",
    "list": "a list such as [a, b]",
    "dict": "'key: value' entries",
    "model": "'key: value' entries",
}


class _SpecError(ValueError):
    """A cause and its key path, relative to whatever was being read or validated."""

    def __init__(self, cause: str, at: KeyPath = (), line: int = 0) -> None:
        super().__init__(cause)
        self.at, self.line = at, line


class Spec(BaseModel):
    """Base of every model that is read from a typed file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __eq__(self, other: object) -> bool:
        """By the fields alone. Pydantic would also compare cached arrays, and fail."""
        mine, theirs = self.__dict__, getattr(other, "__dict__", {})
        return type(other) is type(self) and all(mine[name] == theirs[name] for name in self.__pydantic_fields__)

    def changed(self, **fields: Any) -> Self:
        """A checked copy. Unlike `model_copy`, it carries over nothing that was cached."""
        return self.model_validate({name: getattr(self, name) for name in type(self).model_fields} | fields)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        # Ahead of the fields, so that a misspelt key is not reported as a missing one.
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in valid:
                raise _SpecError(unknown_name("key", str(key), valid), (key,))
        return data

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_booleans_as_numbers(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        # Strict mode would do this too, but it also refuses a list for a tuple and text for a path.
        value = validate(given)
        for at in _booleans_made_numbers(given, value):
            raise _SpecError("expected a number, not true or false", at)
        return value


def read_spec(path: Path, model: type[T]) -> T:
    """Validate a YAML file. Validators find the file's folder in `info.context["folder"]`."""
    document = _Document()
    try:
        return model.model_validate(document.read(path), context={"folder": path.parent})
    except ValidationError as errors:
        mistake = _likeliest_mistake(errors.errors(), document.lines)
    except _SpecError as error:
        mistake = error
    line = mistake.line or document.lines.get(mistake.at)
    keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in mistake.at).removeprefix(".")
    raise VitalError(": ".join(filter(None, [f"{path}, line {line}" if line else str(path), keys, str(mistake)])))


def folder_of(info: ValidationInfo) -> Path:
    """Where the files that a model names are looked for. A folder of None forbids naming any."""
    folder: Path | None = (info.context or {}).get("folder", Path())
    if folder is None:
        raise ValueError("this names a file; write its content out in place")
    return folder


class _Composer(yaml.BaseLoader):
    """Leaves every scalar as text, because YAML 1.1 would read `on` as true, `010` as 8 and `1:30` as 90."""

    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        line = event.start_mark.line + 1
        if getattr(event, "tag", None):
            raise _SpecError("tags are not supported; put text that starts with '!' in quotes", line=line)
        if self.depth > MAX_DEPTH:
            raise _SpecError(f"nested more than {MAX_DEPTH} levels deep", line=line)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _Document:
    """Turns a file into plain data and remembers the line of every key path."""

    def __init__(self) -> None:
        self.lines: dict[KeyPath, int] = {}
        self._values = 0

    def read(self, path: Path) -> dict[str, Any]:
        root = _compose(path)
        data = self._value(root, (), _line(root), 0) if root else None
        if data is None:
            raise _SpecError("the file is empty")
        if not isinstance(data, dict):
            raise _SpecError("expected 'key: value' entries, with a space after each colon")
        version = data.pop("version", VERSION)
        if type(version) is not int or version < VERSION:
            raise _SpecError(f"expected {VERSION}, found {_shown(version)}", ("version",))
        if version > VERSION:
            raise _SpecError(
                f"this VITAL reads version {VERSION}; upgrade VITAL to read version {version}", ("version",)
            )
        return data

    def _value(self, node: yaml.Node, at: KeyPath, line: int, depth: int) -> Any:
        self.lines[at] = line
        self._values += 1
        if depth > MAX_DEPTH:
            raise _SpecError(f"nested more than {MAX_DEPTH} levels deep; does an alias refer to itself?", line=line)
        if self._values > MAX_VALUES:
            raise _SpecError(f"more than {MAX_VALUES} values once aliases are expanded", line=line)
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _plain_scalar(node.value)
        _refuse_decimal_commas(node, at)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*at, index), _line(item), depth + 1) for index, item in enumerate(node.value)]
        return self._mapping(node, at, depth)

    def _mapping(self, node: yaml.Node, at: KeyPath, depth: int) -> dict[str, Any]:
        entries: dict[str, tuple[int, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _SpecError("a key must be a name", at, _line(key))
            if key.value in entries:
                raise _SpecError(f"duplicate key, also on line {entries[key.value][0]}", (*at, key.value), _line(key))
            entries[key.value] = _line(key), value
        data: dict[str, Any] = {}
        if "<<" in entries:  # YAML's merge key: own entries win, then earlier sources
            line, merged = entries.pop("<<")
            for source in reversed(merged.value) if isinstance(merged, yaml.SequenceNode) else [merged]:
                if not isinstance(source, yaml.MappingNode):
                    raise _SpecError("'<<' takes an alias of 'key: value' entries", at, line)
                data |= self._value(source, at, self.lines[at], depth + 1)
        return data | {key: self._value(value, (*at, key), line, depth + 1) for key, (line, value) in entries.items()}


def _compose(path: Path) -> yaml.Node | None:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _SpecError(f"cannot read the file ({error.strerror})") from error
    if len(content) > MAX_BYTES:
        raise _SpecError(f"the file is larger than the limit of {MAX_BYTES / 1e6:g} MB")
    try:
        root: yaml.Node | None = yaml.compose(content, _Composer)
    except yaml.reader.ReaderError as error:
        raise _SpecError(f"not YAML text (bad character at position {error.position}); save it as UTF-8") from error
    except yaml.MarkedYAMLError as error:
        cause = f"not valid YAML: {error.problem}"
        if "'\\t'" in cause:
            cause = "YAML does not allow a tab here; use spaces"
        elif error.context_mark:
            cause += f" ({error.context} on line {error.context_mark.line + 1})"
        raise _SpecError(cause, line=error.problem_mark.line + 1 if error.problem_mark else 0) from error
    return root


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _plain_scalar(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _NUMBER.fullmatch(text) else _WORDS.get(text.lower(), text)


def _refuse_decimal_commas(node: yaml.Node, at: KeyPath) -> None:
    """`[0,1, 0,2]` and `{mass: 0,2}` are valid YAML with another meaning. `[0,0,1]` is only a compact list."""
    is_list = isinstance(node, yaml.SequenceNode)
    items = node.value if is_list else [item for entry in node.value for item in entry]
    tight = [(left, right) for left, right in pairwise(items) if right.start_mark.index == left.end_mark.index + 1]
    if is_list and len(tight) == len(items) - 1:
        return
    for left, right in tight:
        both_plain = all(isinstance(item, yaml.ScalarNode) and not item.style for item in (left, right))
        if both_plain and _INTEGER.fullmatch(left.value) and right.value.isdecimal():
            raise _SpecError(
                f"'{left.value},{right.value}' looks like a decimal comma; "
                f"write {left.value}.{right.value}, or put a space after the comma for two numbers",
                at,
                _line(left),
            )


def _booleans_made_numbers(given: Any, value: Any, at: KeyPath = ()) -> Iterator[KeyPath]:
    if isinstance(given, bool) and type(value) in (int, float):
        yield at
    elif isinstance(given, list | tuple) and isinstance(value, list | tuple):
        for index, (before, after) in enumerate(zip(given, value, strict=False)):
            yield from _booleans_made_numbers(before, after, (*at, index))
    elif isinstance(given, dict) and isinstance(value, dict):
        for key, before in given.items():
            yield from _booleans_made_numbers(before, value.get(key), (*at, key))


def _likeliest_mistake(errors: list[ErrorDetails], lines: dict[KeyPath, int]) -> _SpecError:
    """Every branch of a union reports an error; the branch that the writer meant gets deepest into the file."""

    def key_path(error: ErrorDetails) -> KeyPath:
        raised = error.get("ctx", {}).get("error")
        at: KeyPath = ()
        for key in error["loc"] + (raised.at if isinstance(raised, _SpecError) else ()):
            if (*at, key) in lines:  # leaves out missing keys and pydantic's labels for union branches
                at = (*at, key)
        return at

    error = min(errors, key=lambda error: (-len(key_path(error)), error["type"].endswith("_type")))
    return _SpecError(_cause(error), key_path(error))


def _cause(error: ErrorDetails) -> str:
    kind, given, details = error["type"], error["input"], error.get("ctx", {})
    if kind in ("value_error", "assertion_error"):
        return str(details["error"])
    if kind == "missing" and isinstance(given, list):
        return f"too few values, found {len(given)}"
    if kind == "missing":
        return f"missing key {error['loc'][-1]!r}"
    if kind == "too_long":
        hint = "; decimals take a point, not a comma" if all(type(item) is int for item in given) else ""
        return f"too many values: expected {details['max_length']} at most, found {len(given)}{hint}"
    if kind == "too_short":
        return f"too few values: expected {details['min_length']} at least, found {len(given)}"
    if kind == "literal_error" and isinstance(given, str) and (names := re.findall("'(.*?)'", details["expected"])):
        return unknown_name("value", given, names)
    expected = _EXPECTED.get(kind.split("_")[0]) if kind.endswith(("_type", "_parsing", "_from_float")) else None
    wanted = f"expected {expected}" if expected else error["msg"].removeprefix("Input ")
    return f"{wanted}, found {_shown(given)}{_hint(kind, given)}"


def _hint(kind: str, given: Any) -> str:
    if kind == "string_type" and isinstance(given, int | float):
        return "; put it in quotes"
    if kind in ("float_parsing", "int_parsing") and (number := _NUMBER.match(given)):
        rest = given[number.end() :].strip()
        if re.fullmatch(",[0-9]+", rest):
            return f"; write {given.replace(',', '.')} with a decimal point"
        if re.fullmatch(r"(,[0-9]+)?\s*([^\W\d]|[°%]).*", rest):
            return "; leave the unit out, and convert to this key's unit (lengths are in metres, masses in kilograms)"
    return ""


def _shown(value: Any) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "'key: value' entries"
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else value[:60] + "...")
    return "no value" if value is None else str(value).lower()
