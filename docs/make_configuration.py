"""Writes docs/configuration.md from `tempflax/config.py` and the presets' first lines."""

import json
import typing
from pathlib import Path

from tempflax.config_loading import KEYS, presets

PAGE = Path(__file__).with_name("configuration.md")
INTRODUCTION = """\
<!-- Made by docs/make_configuration.py. Edit tempflax/config.py and run that script. -->
# Configuration

`--config` names a preset or a YAML or JSON file, and `--config.KEY=VALUE` changes one key. In a
file, keys are nested or dotted, those left out keep their defaults, and paths are relative to the
current folder. A run's `config.yaml` is such a file.

Each of `data.train`, `data.dev`, `data.unlabeled` and `data.eval` takes files, folders, quoted
globs and `tfds:NAME/SPLIT`; for several, separate them with commas or repeat the flag. Setting
`data.train` also drops a preset's other three, since they belong to its own training set.
"""


def key_row(key, field):
    meaning = field.metadata["doc"]
    for kind in (field.type, *typing.get_args(field.type)):
        if typing.get_origin(kind) is typing.Literal:
            meaning += f" One of {', '.join(f'`{name}`' for name in typing.get_args(kind))}."
    default = "" if field.default in (None, ()) else f"`{json.dumps(field.default).strip(chr(34))}`"
    return f"| `{key}` | {default} | {meaning} |"


def page():
    lines = [INTRODUCTION, "## Presets", "", "| Name | |", "|---|---|"]
    for name, path in presets().items():
        summary = path.read_text().splitlines()[0].removeprefix("# ")
        lines.append(f"| [`{name}`](../configs/{path.name}) | {summary} |")
    lines += ["", "## Keys", "", "| Key | Default | Meaning |", "|---|---|---|"]
    return "\n".join([*lines, *(key_row(key, field) for key, field in KEYS.items()), ""])


if __name__ == "__main__":
    PAGE.write_text(page())
