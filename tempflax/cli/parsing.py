"""Commands with their own absl flags, and `--config.KEY=VALUE` overrides."""

import dataclasses
import textwrap
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from absl import flags

from tempflax.config_loading import KEYS, load_config, presets, suggest
from tempflax.errors import TempflaxError

HELP_FLAGS = ("--help", "-h")
Arguments = types.SimpleNamespace


class UsageError(TempflaxError):
    pass


@dataclasses.dataclass(frozen=True)
class Flag:
    name: str
    help: str
    default: Any = None
    required: bool = False
    define: Callable[..., Any] = flags.DEFINE_string


MODEL = Flag("model", "A workdir (the model it ships), a phase folder or an export.", required=True)
CONFIG = Flag("config", f"A YAML or JSON file, or a preset: {', '.join(presets())}.", "default")
READING = (
    Flag("text_column", "The text's column: a name or a 0-based position."),
    Flag("date_column", "The date's column."),
    Flag("label_column", "The label's column."),
    Flag("encoding", "The encoding of text files, if not UTF-8."),
    Flag("date_order", "day-first, month-first or year-first, where the year depends on it."),
    Flag("sheet", "The sheet of an xlsx file."),
)


@dataclasses.dataclass(frozen=True)
class Command:
    """`run` gets each flag by name, and `config`: --config with every override applied.

    The reading flags are overrides too, of the `data.*` keys with their names.
    """

    run: Callable[[Arguments], None]
    flags: Sequence[Flag]

    @property
    def summary(self) -> str:
        return (self.run.__doc__ or "").strip()

    def parse(self, name: str, arguments: Sequence[str]) -> Arguments:
        values = flags.FlagValues()
        values.set_gnu_getopt()
        for flag in self.flags:
            flag.define(flag.name, flag.default, flag.help, flag_values=values)
        keys = [*KEYS] if self._takes_config else [k for k in KEYS if k.startswith("compute.")]
        for key in keys:  # Repeating a key makes a list, which only the data sources take.
            flags.DEFINE_multi_string(f"config.{key}", None, key, flag_values=values)
        try:
            extra = values([name, *arguments])[1:]
        except flags.UnrecognizedFlagError as error:
            typed = error.flagname
            hint = suggest(typed, [flag.name for flag in self.flags])
            if "." in typed or not hint:
                hint = suggest(typed.removeprefix("config."), keys)
                hint = hint.replace("mean ", "mean config.").replace(" or ", " or --config.")
            hint = hint.replace("mean ", "mean --")
            raise UsageError(f"{name} has no flag --{typed}.{hint}") from None
        except flags.Error as error:
            raise UsageError(f"{error}.") from None
        if extra:
            raise UsageError(
                f"Expected only flags, such as --name=value; found {extra[0]!r}. Put a glob in "
                "quotes, so that the shell leaves it alone."
            )
        given = {flag.name: values[flag.name].value for flag in self.flags}
        if missing := [flag.name for flag in self.flags if flag.required and not given[flag.name]]:
            raise UsageError(f"{name} needs --{' and --'.join(missing)}.")
        overrides = {f"data.{f.name}": given[f.name] for f in READING if given.get(f.name)}
        for key in keys:
            if repeats := values[f"config.{key}"].value:
                overrides[key] = repeats if KEYS[key].default == () else repeats[-1]
        config = load_config(given.get("config") or "default", overrides)
        return Arguments(**given | {"config": config})

    def help(self, name: str) -> str:
        required = "".join(f" --{f.name}=..." for f in self.flags if f.required)
        lines = [f"usage: tempflax {name}{required} [flags]", "", self.summary, ""]
        lines += [_entry(f"--{flag.name}", flag.help, flag.default) for flag in self.flags]
        if self._takes_config:
            lines += ["", "Set any key with --config.KEY=VALUE:", ""]
            lines += [_entry(key, f.metadata["doc"], f.default) for key, f in KEYS.items()]
        return "\n".join(lines)

    @property
    def _takes_config(self) -> bool:
        return any(flag.name == "config" for flag in self.flags)


def overview(commands: Mapping[str, Command]) -> str:
    lines = ["usage: tempflax COMMAND [flags]", ""]
    lines += [f"  {name:10}{command.summary}" for name, command in commands.items()]
    lines += ["", "tempflax COMMAND --help lists a command's flags. To see a whole run:"]
    return "\n".join([*lines, "  tempflax run --config=quickstart --workdir=runs/quickstart"])


def _entry(name: str, text: str, default: Any) -> str:
    text += "" if default in (None, ()) else f" Default: {default}."
    return textwrap.fill(text, 100, initial_indent=f"  {name:30}", subsequent_indent=" " * 32)
