"""The page's figures. Each is returned as the data URL of an SVG; draw them inside `style()`."""

import base64
import contextlib
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tempflax.workflow.plain_text import printable
from tempflax.workflow.report.pseudo import PseudoSummary

_WIDTH = 10.4  # Inches.
_NAME_CHARS = 24
_CURVE_POINTS = 150
_GREY = "#8a94a3"
_COLOURS = ["#2563c9", "#e08a1e", "#1b9a77", "#c2457e", "#7857c4", "#5b6472"]
_PHASE_COLOURS = {"teacher": _COLOURS[1], "student": _COLOURS[2], "finetune": _COLOURS[0]}
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # The browser draws the text, so every script has a font.
    "svg.hashsalt": "tempflax",  # Equal runs give equal pages.
    "text.parse_math": False,  # A $ in a label is a dollar sign.
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e9ee",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}

YearScores = Mapping[str, Mapping[str, Sequence[dict[str, Any]]]]  # By role, then by line.


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Our settings in place of the user's, which come back afterwards."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def scores_by_year(
    scores: YearScores, shipped: str | None = None, train_years: Sequence[int] | None = None
) -> str:
    names = list(dict.fromkeys(name for lines in scores.values() for name in lines))
    years = {
        role: sorted({int(score["name"]) for line in lines.values() for score in line})
        for role, lines in scores.items()
    }
    ratios = [min(len(years[role]), 6) if role == "dev" else 12 for role in scores]
    figure = Figure((_WIDTH, 3.1))
    panels = figure.subplots(1, len(scores), sharey=True, squeeze=False, width_ratios=ratios)[0]
    handles = {}
    for axes, (role, lines) in zip(panels, scores.items(), strict=True):
        first, last = years[role][0] - 0.5, years[role][-1] + 0.5
        for name, line in lines.items():
            place = names.index(name)
            colour = _PHASE_COLOURS[name] if shipped else _COLOURS[place % len(_COLOURS)]
            shift = (place - (len(names) - 1) / 2) * 0.36 / max(len(names), 3)
            label = f"{name} (ships)" if name == shipped else name
            handles[label] = _score_line(axes, line, shift, colour, 2.2 if name == shipped else 1.2)
        if train_years:
            axes.axvspan(train_years[0] - 0.5, train_years[1] + 0.5, color="#f1f3f7", zorder=0)
        axes.set(title=f"{role} sets", xlim=(first, last))
        _year_ticks(axes, 4 if role == "dev" and len(scores) > 1 else 10)
    panels[0].set_ylabel("macro-F1")
    _legend(figure, handles, loc="outside right center")
    return _data_url(figure)


def _score_line(
    axes: Axes, scores: Sequence[dict[str, Any]], shift: float, colour: str, width: float
) -> Any:
    years = np.array([int(score["name"]) for score in scores]) + shift
    values = np.array([score["macro_f1"] for score in scores])
    estimated = np.array([score["estimated"] for score in scores])
    low, high = np.array([score["interval"] or (np.nan, np.nan) for score in scores]).T
    axes.vlines(years[~estimated], low[~estimated], high[~estimated], colour, lw=1.2, alpha=0.55)
    look: dict[str, Any] = {"color": colour, "lw": width, "marker": "o", "ms": 5}
    axes.plot(years[estimated], values[estimated], ls=":", mfc="white", **look)
    return axes.plot(years[~estimated], values[~estimated], **look)[0]


def confusion(per_class: dict[str, Any]) -> str:
    shares, names = per_class["confusion"], [printable(n, _NAME_CHARS) for n in per_class["names"]]
    side = min(2.4 + 0.2 * len(names), 6.4) + 0.04 * max(map(len, names))
    figure = Figure((side, side * 0.92))
    axes = figure.subplots()
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", lw=0.5)
    is_small = len(names) <= 6
    for row, column in np.argwhere(shares >= (0 if is_small else 0.05)):
        share = shares[row, column]
        axes.text(
            *(column + 0.5, row + 0.5, f"{100 * share:.0f}"),
            ha="center",
            va="center",
            size=11 if is_small else 7.5,
            color="white" if share > 0.55 else "black",
        )
    middles = np.arange(len(names)) + 0.5
    is_wide = sum(map(len, names)) > 24
    axes.set_xticks(middles, names, rotation=90 * is_wide)
    axes.set_yticks(middles, names)
    axes.set(xlabel="predicted", ylabel="true", title="% of each true class", frame_on=False)
    axes.tick_params(length=0)
    axes.grid(False)
    axes.invert_yaxis()
    return _data_url(figure)


def reliability(sets: Sequence[dict[str, Any]]) -> str:
    figure = Figure((4.8, 3.4))
    axes = figure.subplots()
    handles = {
        one["name"]: axes.plot(one["claimed"], one["achieved"], "o-", color=colour, ms=3.5, lw=1.3)[
            0
        ]
        for one, colour in zip(sets, _COLOURS, strict=False)
    }
    lowest = min(min(*one["claimed"], *one["achieved"], 0.9) for one in sets)
    axes.plot([lowest, 1], [lowest, 1], "--", color=_GREY, lw=1, zorder=1)
    axes.set(xlabel="confidence", ylabel="accuracy")
    _legend(axes, handles, loc="best", fontsize=8)
    return _data_url(figure)


def pseudo_labels(pseudo: PseudoSummary, labels: Sequence[str]) -> str:
    palette = _COLOURS if len(labels) <= len(_COLOURS) else matplotlib.color_sequences["tab20"]
    shares = pseudo.counts / pseudo.counts.sum(1, keepdims=True)
    commonest = np.argsort(-pseudo.counts.sum(0), kind="stable")
    kept = len(labels) if len(labels) <= len(palette) else len(palette) - 1
    layers = {labels[label]: shares[:, label] for label in commonest[:kept]}
    if kept < len(labels):
        layers[f"{len(labels) - kept:,} other classes"] = shares[:, commonest[kept:]].sum(1)
    columns = min(10, 110 // (8 + min(_NAME_CHARS + 6, max(map(len, layers)))))  # Of the legend.
    figure = Figure((_WIDTH, 2.9 + 0.2 * len(layers) / columns))
    mix, confidence = figure.subplots(1, 2, width_ratios=[3, 2])
    edges = np.ravel([(year - 0.42, year + 0.42) for year in pseudo.years])
    handles, bottom = {}, np.zeros(len(pseudo.years))
    for (name, layer), colour in zip(layers.items(), palette, strict=False):
        # One artist for each class, with gaps between the years; bars would take one for each cell.
        low, high = (np.ravel([*zip(y, 0 * y, strict=True)])[:-1] for y in (bottom, bottom + layer))
        handles[name] = mix.stairs(high, edges, baseline=low, fill=True, color=colour)
        bottom = bottom + layer
    mix.set(title="class mix, by true year", ylim=(0, 1))
    mix.yaxis.set_major_formatter(PercentFormatter(1))
    _legend(figure, handles, loc="outside lower left", ncols=columns, fontsize=8.5)
    confidence.plot(pseudo.years, pseudo.confidence, "o-", color=_PHASE_COLOURS["teacher"], ms=4)
    confidence.set(title="the teacher's mean confidence", xlim=(edges[0], edges[-1]))
    confidence.set_ylim(
        max(0, pseudo.confidence.min() - 0.05), min(1.005, pseudo.confidence.max() + 0.05)
    )
    _year_ticks(mix, 10)
    _year_ticks(confidence, 5)
    return _data_url(figure)


def training(logs: Mapping[str, Sequence[dict[str, Any]]]) -> str:
    figure = Figure((_WIDTH, 2.7))
    panels = figure.subplots(1, 2)
    handles, start = {}, 0
    for phase, log in logs.items():
        records = [[r["step"], r["loss"], r["examples_per_second"]] for r in log if "loss" in r]
        if not records:
            continue
        parts = np.array_split(records, min(_CURVE_POINTS, len(records)))
        steps, *curves = np.array([part.mean(0) for part in parts]).T
        for axes, curve in zip(panels, curves, strict=True):
            look = {"color": _PHASE_COLOURS[phase], "marker": "." if len(parts) < 10 else ""}
            (handles[phase],) = axes.plot(start + steps, curve, **look)
        start += records[-1][0]
    for axes, title in zip(panels, ("loss", "examples per second"), strict=True):
        axes.set(
            title=title, xlabel="steps, phase after phase", ylim=(0, axes.get_ylim()[1] * 1.03)
        )
    _legend(figure, handles, loc="outside right center")
    return _data_url(figure)


def _year_ticks(axes: Axes, most: int) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(most, integer=True, min_n_ticks=1))


def _legend(owner: Axes | Figure, handles: Mapping[str, Any], **options: Any) -> None:
    if handles:
        # The space keeps a name that starts with an underscore, which matplotlib would hide.
        names = [" " + printable(name, _NAME_CHARS + 6) for name in handles]
        owner.legend(list(handles.values()), names, **options)


def _data_url(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
