"""Each command: its flags, a call into the workflow layer, and what it prints."""

from absl import flags

from tempflax.cli.parsing import CONFIG, MODEL, READING, Arguments, Command, Flag

_SOURCE = "A file, folder, glob or tfds:NAME/SPLIT"
_INPUTS = Flag("input", f"{_SOURCE}; repeat for more.", None, True, flags.DEFINE_multi_string)
_WORKDIR = Flag("workdir", "The run's folder, local or gs://.", required=True)


def _run(arguments: Arguments) -> None:
    """Train teacher, pseudo-labels, student and fine-tune. The same command again resumes."""
    from tempflax.training import cluster
    from tempflax.workflow import pipeline
    from tempflax.workflow.results import format_results

    results = pipeline.run(arguments.config, arguments.workdir, arguments.until, arguments.reuse)
    if cluster.is_lead():
        print(format_results(results))


def _predict(arguments: Arguments) -> None:
    """Write a label and probabilities for each row."""
    from tempflax.data.writer import check_output, write_records
    from tempflax.workflow.classifier import Classifier
    from tempflax.workflow.datasets import read_options

    check_output(arguments.output, arguments.input)
    model = Classifier(arguments.model, arguments.config.compute)
    records = model.predict_records(arguments.input, read_options(arguments.config.data))
    write_records(arguments.output, records)


def _evaluate(arguments: Arguments) -> None:
    """Score a model by set and by year. Without labels, estimate the scores."""
    from tempflax.data.writer import check_output
    from tempflax.workflow.classifier import Classifier
    from tempflax.workflow.datasets import read_options
    from tempflax.workflow.scores import format_summary, write_summary

    check_output(arguments.output, arguments.input)
    model = Classifier(arguments.model, arguments.config.compute)
    summary = model.evaluate(arguments.input, read_options(arguments.config.data))
    print(format_summary(summary))
    if arguments.output:
        write_summary(arguments.output, summary)


COMMANDS = {
    "run": Command(
        _run,
        [
            CONFIG,
            _WORKDIR,
            Flag("until", "Stop after this phase: teacher, pseudo_labels, student or finetune."),
            Flag("reuse", "Another workdir, whose phases are copied where their inputs match."),
            *READING,
        ],
    ),
    "predict": Command(
        _predict,
        [
            MODEL,
            Flag("input", f"{_SOURCE}; - is standard input.", None, True, _INPUTS.define),
            Flag("output", "Its ending names the format. Unset: JSON Lines on standard output."),
            *READING,
        ],
    ),
    "evaluate": Command(
        _evaluate,
        [MODEL, _INPUTS, Flag("output", "Also write the scores, as .json or a table."), *READING],
    ),
}
