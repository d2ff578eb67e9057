"""The ablation's scores as Markdown, LaTeX and CSV."""

import itertools
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from tempflax.data.writer import write_records
from tempflax.files import atomic_write
from tempflax.training import cluster
from tempflax.workflow import plain_text

_TITLES = {"macro_f1": "F1", "rpd": "RPD"}


def write_tables(folder: Any, records: list[dict[str, Any]], seeds: Sequence[int]) -> str:
    """Writes `table.md`, `table.tex` and `table.csv`, and returns the first."""
    header, rows = _cells(records)
    caption = (
        f"Macro-F1 and RPD with 95% bootstrap intervals; mean of seeds {', '.join(map(str, seeds))}"
        ". The last column is a paired bootstrap test of overall F1 against the baseline."
    )
    escaped = [plain_text.markdown(title) for title in header]
    markdown = f"{tabulate(rows, escaped, 'github', disable_numparse=True)}\n\n{caption}\n"
    latex = f"% {caption}\n{tabulate(rows, header, 'latex_booktabs', disable_numparse=True)}\n"
    if cluster.is_lead():
        write_records(folder / "table.csv", records)
        for name, text in {"table.md": markdown, "table.tex": latex}.items():
            with atomic_write(folder / name) as file:
                file.write(text)
    return markdown


def _cells(records: list[dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
    rows = []
    for title, group in itertools.groupby(records, lambda record: record["row"]):
        scores = list(group)
        overall = next(score for score in scores if score["set"] == "overall")
        test = ""
        if overall["p_value"] is not None:
            test = "{difference:+.4f} (p = {p_value:.3f})".format(**overall)
        cells = ["{value:.4f} ({low:.3f}, {high:.3f})".format(**score) for score in scores]
        rows.append([title, *cells, test])
    names = [f"{_TITLES[score['measure']]} {score['set']}" for score in scores]
    return ["", *names, "against baseline"], rows
