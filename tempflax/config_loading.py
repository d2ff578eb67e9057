"""From presets, files and overrides to a checked `Config`, and back."""

import dataclasses
import difflib
import functools
import math
import os
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import yaml

from tempflax.config import Config, Sources
from tempflax.errors import TempflaxError
from tempflax.files import PathLike, as_path

SOURCE_KEYS = ("data.train", "data.dev", "data.unlabeled", "data.eval")
ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _fields(section: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field[Any]]]:
    for field in dataclasses.fields(section):
        if dataclasses.is_dataclass(field.type):
            yield from _fields(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


KEYS = dict(_fields(Config))


def presets() -> dict[str, Path]:
    package = Path(__file__).parent  # A wheel holds them inside; a checkout, beside.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(base: ConfigLike = "default", overrides: Mapping[str, Any] | None = None) -> Config:
    """`base` is a preset's name, a YAML or JSON file, a mapping or a `Config`."""
    changes = _dotted(overrides or {})
    if isinstance(base, Config):
        values = flatten(base)
    elif isinstance(base, Mapping):
        values = _dotted(base)
    elif base in presets():
        values = _read(presets()[str(base)])
        if "data.train" in changes:  # A preset's dev and test sets belong to its train set.
            values = {key: value for key, value in values.items() if key not in SOURCE_KEYS}
    elif as_path(base).exists():
        values = _read(base)
    else:
        raise TempflaxError(
            f"{base} is neither a file nor a preset ({', '.join(presets())})."
            + suggest(str(base), presets())
        )
    sections: dict[str, Any] = {}
    for key, value in (values | changes).items():
        section, _, name = key.rpartition(".")
        sections.setdefault(section, {})[name] = _checked(key, value)
    top = sections.pop("", {})
    defaults = Config()
    for section, settings in sections.items():
        top[section] = dataclasses.replace(getattr(defaults, section), **settings)
    return Config(**top)


def flatten(config: Config) -> dict[str, Any]:
    return {key: functools.reduce(getattr, key.split("."), config) for key in KEYS}


def to_yaml(config: Config) -> str:
    nested: dict[str, Any] = {}
    for key, value in flatten(config).items():
        if key in SOURCE_KEYS:
            value = [s if isinstance(s, str) else f"<{type(s).__name__}>" for s in value]
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return yaml.safe_dump(nested, sort_keys=False, allow_unicode=True)


def suggest(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    same_ending = [choice for choice in choices if choice.endswith(f".{word}")]
    close = same_ending or difflib.get_close_matches(word, choices, n=1, cutoff=0.5)
    return f" Did you mean {' or '.join(close)}?" if close else ""


def _read(path: PathLike) -> dict[str, Any]:
    try:
        values = yaml.safe_load(as_path(path).read_text()) or {}
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise TempflaxError(f"{path} is not valid YAML or JSON: {error}") from error
    if not isinstance(values, dict):
        raise TempflaxError(f"{path}: expected YAML or JSON keys, such as `seed: 1`.")
    return _dotted(values)


def _dotted(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and f"{prefix}{key}" not in KEYS:
            flat |= _dotted(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _checked(key: str, value: Any) -> Any:
    if key not in KEYS:
        raise TempflaxError(f"There is no config key {key}.{suggest(key, KEYS)}")
    kind: Any = KEYS[key].type
    if kind == Sources:
        return _sources(value)
    text = str(value).strip()
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        if text.lower() in ("", "none", "null"):
            return None
        kind = typing.get_args(kind)[0]
    if kind is str and value is not None and text:
        return text
    expected, hint = "a name", ""
    if kind is bool or typing.get_origin(kind) is Literal:
        choices = _BOOLEANS if kind is bool else {name: name for name in typing.get_args(kind)}
        if text.lower() in choices:
            return choices[text.lower()]
        expected = "true or false" if kind is bool else " or ".join(choices)
        hint = suggest(text, choices)
    elif kind in (int, float):
        low, high = KEYS[key].metadata["range"]
        number = _number(text)
        if low <= number <= high and math.isfinite(number) and kind(number) == number:
            return kind(number)
        limits = f"of at least {low:g}" if math.isinf(high) else f"from {low:g} to {high}"
        expected = f"a {'whole ' if kind is int else ''}number {limits}"
    raise TempflaxError(f"{key}: expected {expected}; found {value!r}.{hint}")


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _sources(value: Any) -> Sources:
    if isinstance(value, list | tuple):
        return tuple(source for item in value for source in _sources(item))
    if isinstance(value, os.PathLike):
        return (os.fspath(value),)
    if not isinstance(value, str):
        return () if value is None else (value,)
    if os.path.exists(value):  # Its name may hold a comma.
        return (value,)
    names = (name.strip() for name in value.split(","))
    return tuple(name for name in names if name.lower() not in ("", "none", "null"))
