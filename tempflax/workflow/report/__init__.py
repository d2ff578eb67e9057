"""One self-contained HTML page about a run, or about several side by side."""

import os
from collections.abc import Sequence
from typing import Any

import jinja2

import tempflax
from tempflax.data.writer import check_output
from tempflax.errors import TempflaxError
from tempflax.files import PathLike, as_path, atomic_write
from tempflax.workflow.datasets import set_names
from tempflax.workflow.plain_text import printable
from tempflax.workflow.report import answers, classes, comparison, figures, texts
from tempflax.workflow.report.pseudo import PseudoSummary
from tempflax.workflow.report.run import Run

REPORT_FILE = "report.html"


def write_report(workdirs: Sequence[PathLike], output: PathLike | None = None) -> Any:
    """Draws the page from the workdirs alone, and returns its path."""
    if output is None and len(workdirs) > 1:
        raise TempflaxError("A comparison belongs to no one workdir. Give --output=FILE.html.")
    check_output(output, only=".html")
    names = set_names([_named(workdir) for workdir in workdirs])
    runs = [Run(workdir, name) for workdir, name in zip(workdirs, names, strict=True)]
    with figures.style():
        page = _template().render(
            version=tempflax.__version__,
            sections=[_section(run) for run in runs],
            comparison=comparison.compare(runs) if len(runs) > 1 else None,
        )
    path = runs[0].workdir / REPORT_FILE if output is None else as_path(output)
    with atomic_write(path) as file:
        file.write(page)
    return path


def _named(workdir: PathLike) -> str:
    """A path whose last part is a name, even for `.`."""
    return str(workdir) if as_path(workdir).name else os.path.abspath(workdir)


def _section(run: Run) -> dict[str, Any]:
    pseudo = PseudoSummary.read(run)
    per_class = classes.per_class(run)
    reliability = classes.reliability(run)
    by_phase = {
        role: {phase: scores[role]["years"] for phase, scores in run.phases.items()}
        for role in run.roles
    }
    return {
        "run": run,
        "quality": answers.quality(run),
        "decay": answers.decay(run),
        "gain": answers.self_labelling(run),
        "per_class": per_class,
        "reliability": reliability,
        "pseudo": pseudo,
        "new_words": texts.new_words(run, pseudo),
        "sensitivity": texts.year_sensitivity(run),
        "mistakes": texts.confident_mistakes(run),
        "figures": {
            "years": figures.scores_by_year(by_phase, run.shipped, run.train_years),
            "confusion": figures.confusion(per_class),
            "reliability": figures.reliability(reliability),
            "pseudo": pseudo and figures.pseudo_labels(pseudo, run.labels),
            "training": figures.training(run.logs()),
        },
    }


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "plain": printable,
        "count": "{:,.0f}".format,
        "f1": "{:.3f}".format,
        "share": "{:.1%}".format,
        "change": "{:+.1%}".format,
        "points": lambda difference: f"{100 * difference:+.1f}",
    }
    return environment.get_template("page.html")
