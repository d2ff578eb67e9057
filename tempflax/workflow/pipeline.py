"""A whole run: check everything, do the phases that are missing, then score and report."""

from typing import Any

from tempflax.config import Config
from tempflax.config_loading import SOURCE_KEYS, flatten, suggest, to_yaml
from tempflax.data import synthetic
from tempflax.data.tokens import Prefixes
from tempflax.errors import TempflaxError
from tempflax.files import PathLike, atomic_write
from tempflax.progress import say
from tempflax.training import cluster
from tempflax.training.devices import Devices
from tempflax.workflow import report
from tempflax.workflow.base_model import BaseModel
from tempflax.workflow.datasets import RunData, load_data
from tempflax.workflow.phases import Phases
from tempflax.workflow.results import SCORED_ROLES, Results, rows_in_train, write_results
from tempflax.workflow.workdir import PHASES, PhaseInputs, check_not_stale, claim, reuse_phases

CONFIG_FILE = "config.yaml"


def run(
    config: Config, path: PathLike, until: str | None = None, reuse: PathLike | None = None
) -> Results:
    if until is not None and until not in PHASES:
        raise TempflaxError(
            f"--until: expected one of {', '.join(PHASES)}; found {until!r}."
            + suggest(until, PHASES)
        )
    if not config.data.train:
        raise TempflaxError(
            "There is nothing to train on. Give --config.data.train=FILE, or try "
            "--config=quickstart."
        )
    cluster.initialize()
    with claim(path) as workdir:
        base = BaseModel.open(config.model)
        data = load_data(config, base.tokenizer)
        phases = Phases(config, base, data, workdir)
        _check_hosts_agree(config, data, phases.inputs, [until, reuse is None])
        check_not_stale(workdir, phases.inputs)
        descriptions = _introduce(config, data, phases.prefixes)
        if cluster.is_lead():
            with atomic_write(workdir / CONFIG_FILE) as file:
                file.write(to_yaml(config))
        if reuse is not None:
            reuse_phases(reuse, workdir, phases.inputs)
        last = "finetune" if config.finetune.epochs else "student"
        ends = [last if data.unlabeled else "teacher", until or last]
        for phase in PHASES[: min(map(PHASES.index, ends)) + 1]:
            phases.run(phase)
        results = write_results(workdir, config, data, descriptions)
        if cluster.is_lead():
            report.write_report([workdir])
        cluster.barrier("report written")
        return results


def _check_hosts_agree(config: Config, data: RunData, inputs: PhaseInputs, flags: Any) -> None:
    """Paths may differ from host to host; their contents may not."""
    paths = ("model.name", *SOURCE_KEYS)
    settings = {key: value for key, value in flatten(config).items() if key not in paths}
    devices, precision = Devices.available(), config.compute.precision
    settings["compute.precision"] = devices.uses_bf16(precision), devices.uses_int8(precision)
    evals = [dataset.rows_fingerprint for dataset in data.eval]
    others = {"the contents of data.eval": evals, "--until or --reuse": flags}
    cluster.check_same(settings | inputs[PHASES[-1]] | others)


def _introduce(config: Config, data: RunData, prefixes: Prefixes) -> list[dict[str, Any]]:
    """Tells the user what will run on what, and returns the account of the data."""
    devices = Devices.available()
    precision = devices.float_precision(config.compute.precision)
    say(f"{config.model.name}, {len(data.classes)} classes; {devices.describe()}, {precision}")
    if any(str(source).startswith(synthetic.PREFIX) for source in config.data.train):
        say("The corpus is synthetic: its scores say nothing about real text.")
    descriptions = []
    for role, dataset in data.by_role():
        about = {"role": role, **dataset.describe(prefixes)}
        if role in SCORED_ROLES:
            about["in_train"] = rows_in_train(dataset, data.train)
        descriptions.append(about)
        years = " to ".join(map(str, sorted(set(about["years"]))))
        parts = [f"{role}: {dataset.name}, {len(dataset):,} rows, {years}"]
        if about["cut_short"]:
            parts.append(f"{about['cut_short']:,} cut to {prefixes.max_tokens} tokens")
        parts += [f"left out {count:,} {why}" for why, count in dataset.left_out.items()]
        say("; ".join(parts))
    if data.unlabeled is None:
        say("There is no data.unlabeled, so the teacher ships.")
    return descriptions
