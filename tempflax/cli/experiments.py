"""The commands that measure: `ablate` and `bench`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from absl import flags

from tempflax.cli.parsing import CONFIG, READING, Arguments, Command, Flag
from tempflax.config_loading import load_config


def _choice(*values: str) -> Callable[..., Any]:
    return lambda name, default, text, **more: flags.DEFINE_enum(
        name, default, values, text, **more
    )


_COUNT = functools.partial(flags.DEFINE_integer, lower_bound=0)


def _ablate(arguments: Arguments) -> None:
    """Make the paper's Table 2, with intervals and paired tests. The same command resumes."""
    from tempflax.training import cluster
    from tempflax.workflow.ablation import ablate

    given = arguments.seeds or [arguments.config.seed]
    seeds = list(dict.fromkeys(load_config({"seed": seed}).seed for seed in given))
    table = ablate(arguments.config, arguments.workdir, seeds)
    if cluster.is_lead():
        print(table, end="")


def _bench(arguments: Arguments) -> None:
    """Time the train step and the pseudo-labeller on this machine."""
    from tempflax.data.writer import check_output
    from tempflax.files import write_json
    from tempflax.workflow.benchmark import benchmark, format_benchmark
    from tempflax.workflow.workload import Workload

    check_output(arguments.output, arguments.input, only=".json")
    is_random = arguments.weights == "random"
    workload = Workload.make(arguments.config, arguments.input, arguments.lengths, is_random)
    result = benchmark(arguments.config, workload, arguments.steps, arguments.rows)
    print(format_benchmark(result))
    if arguments.output:
        write_json(arguments.output, result)


EXPERIMENTS = {
    "ablate": Command(
        _ablate,
        [
            dataclasses.replace(CONFIG, default="paper_ablation"),
            Flag("workdir", "The folder for the runs and the tables.", required=True),
            Flag("seeds", "Such as 0,1,2. Unset: the config's seed.", define=flags.DEFINE_list),
            *READING,
        ],
    ),
    "bench": Command(
        _bench,
        [
            CONFIG,
            Flag("input", "Texts to run on. Unset: generated ones."),
            Flag(
                "lengths",
                "Of generated texts: tweets, long (256 to 512 tokens) or mixed.",
                "tweets",
                define=_choice("tweets", "long", "mixed"),
            ),
            Flag(
                "weights",
                "random (with generated texts, it needs no network) or pretrained.",
                "random",
                define=_choice("random", "pretrained"),
            ),
            Flag("steps", "Training steps to time; 0 for none.", 32, define=_COUNT),
            Flag("rows", "Rows to pseudo-label; 0 for none.", 2048, define=_COUNT),
            Flag("output", "Also write the figures to this .json file."),
            *READING,
        ],
    ),
}
