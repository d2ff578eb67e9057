"""Each command: its flags, a call into the workflow layer, and what it prints."""

from absl import flags

from tempflax.cli.experiments import EXPERIMENTS
from tempflax.cli.parsing import CONFIG, MODEL, READING, Arguments, Command, Flag, UsageError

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


def _inspect(arguments: Arguments) -> None:
    """Show how files are read and what is in them, before spending hours on them."""
    from tempflax.data.writer import check_output
    from tempflax.workflow.inspection import inspect
    from tempflax.workflow.inspection_tables import format_inspection

    check_output(arguments.output, arguments.input)
    print(format_inspection(inspect(arguments.input, arguments.config, arguments.output)))


def _report(arguments: Arguments) -> None:
    """Draw a run's report.html again, or compare several runs."""
    from tempflax.workflow.report import write_report

    print(write_report(arguments.workdir, arguments.output))


def _probe(arguments: Arguments) -> None:
    """Make the paper's Table 1: the same texts under a range of years."""
    from tempflax.data.writer import check_output, write_records
    from tempflax.workflow.datasets import read_options
    from tempflax.workflow.probe import Probe, parse_years, read_texts

    if not arguments.text and not arguments.input:
        raise UsageError("probe needs --text or --input.")
    check_output(arguments.output, arguments.input)
    years = parse_years(arguments.years) if arguments.years else None
    texts = list(arguments.text or [])
    if arguments.input:
        texts += read_texts(arguments.input, read_options(arguments.config.data))
    probe = Probe.run(arguments.model, arguments.config.compute, texts, years)
    print(probe.table(arguments.label))
    if arguments.output:
        write_records(arguments.output, probe.records())


def _suggest(arguments: Arguments) -> None:
    """Write a sheet of the unlabelled rows that are most worth labelling."""
    from tempflax.workflow.classifier import Classifier
    from tempflax.workflow.datasets import read_options
    from tempflax.workflow.label_sheet import check_sheet, write_sheet
    from tempflax.workflow.suggestions import suggest

    options = read_options(arguments.config.data)
    check_sheet(arguments.output, options)
    model = Classifier(arguments.model, arguments.config.compute)
    records = suggest(model, arguments.input, arguments.rows, arguments.labelled, options)
    write_sheet(arguments.output, records, options, model.labels)
    print(arguments.output)


def _export(arguments: Arguments) -> None:
    """Write a model as a standard Hugging Face folder."""
    from tempflax.workflow.export import export

    print(export(arguments.model, arguments.output))


def _submit(arguments: Arguments) -> None:
    """Write the zip that the LongEval competition takes."""
    from tempflax.data.writer import check_output
    from tempflax.workflow.classifier import Classifier
    from tempflax.workflow.datasets import read_options
    from tempflax.workflow.submission import write_submission

    check_output(arguments.output, arguments.input, only=".zip")
    model = Classifier(arguments.model, arguments.config.compute)
    options = read_options(arguments.config.data)
    write_submission(model, arguments.input, arguments.round, arguments.output, options)
    print(arguments.output)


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
    "inspect": Command(
        _inspect,
        [
            _INPUTS,
            Flag("output", "Also write the rows as read. Its ending names the format."),
            CONFIG,
            *READING,
        ],
    ),
    "report": Command(
        _report,
        [
            Flag("workdir", "A run's folder; repeat to compare.", None, True, _INPUTS.define),
            Flag("output", "An .html file. Unset, for one run: report.html in its workdir."),
        ],
    ),
    "probe": Command(
        _probe,
        [
            MODEL,
            Flag("text", "A text to probe; repeat for more.", define=flags.DEFINE_multi_string),
            Flag("input", f"{_SOURCE}. A .txt file has one text a line, and no dates."),
            Flag("years", "Such as 2013-2016,2021. Unset: those that the model trained on."),
            Flag("label", "The class to show. Unset: the second of two, else the likeliest."),
            Flag("output", "Also write every probability. Its ending names the format."),
            *READING,
        ],
    ),
    "suggest": Command(
        _suggest,
        [
            MODEL,
            _INPUTS,
            Flag("rows", "How many rows to pick.", 200, define=flags.DEFINE_integer),
            Flag("labelled", "Pass over the labelled texts of this source.", define=_INPUTS.define),
            Flag("output", "A new file. Its ending names the format.", "to_label.xlsx"),
            *READING,
        ],
    ),
    "export": Command(_export, [MODEL, Flag("output", "A new or empty folder.", required=True)]),
    "submit": Command(
        _submit,
        [
            MODEL,
            _INPUTS,
            Flag("round", "test (three files) or practice (two).", "test"),
            Flag("output", "A .zip file.", "submission.zip"),
            *READING,
        ],
    ),
    **EXPERIMENTS,
}
