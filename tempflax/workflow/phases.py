"""The four phases of the method. Three of them are settings of the one training loop."""

import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tempflax import metrics
from tempflax.config import Config
from tempflax.config_loading import flatten, load_config
from tempflax.data.packing import Examples
from tempflax.data.ragged import Ragged
from tempflax.data.stripping import Stripper
from tempflax.data.targets import Targets
from tempflax.data.tokens import Prefixes
from tempflax.errors import TempflaxError
from tempflax.model.encoder import Params
from tempflax.model.weights import load_params
from tempflax.progress import say
from tempflax.training import cluster, loop, pseudo_labels
from tempflax.training.checkpoints import Checkpoints
from tempflax.training.devices import Devices
from tempflax.training.predictor import Predictor, YearDraw
from tempflax.training.signals import deferred_signals
from tempflax.training.trainer import Recipe, Trainer
from tempflax.workflow import stored_model
from tempflax.workflow.base_model import BaseModel
from tempflax.workflow.datasets import Dataset, RunData
from tempflax.workflow.predictions import write_predictions
from tempflax.workflow.stored_model import ModelCard
from tempflax.workflow.student_data import StudentData
from tempflax.workflow.workdir import PHASES, PhaseInputs, begin_phase, remove_tree, stored_id


class Phases:
    def __init__(self, config: Config, base: BaseModel, data: RunData, workdir: Any) -> None:
        config = load_config(config, {"teacher.epochs": teacher_epochs(config, len(data.train))})
        self._config, self._base, self._data, self._workdir = config, base, data, workdir
        self._spec = base.spec(len(data.classes))
        self._devices = Devices.available()
        self.prefixes = Prefixes.of(base.tokenizer)
        self.inputs = _phase_inputs(config, base, data)
        base.tokenizer.unload()  # All texts are tokens by now.

    def run(self, phase: str) -> None:
        folder = self._workdir / phase
        finished = stored_model.is_finished(folder)
        begin_phase(folder, self.inputs[phase])
        if finished:
            say(f"{phase}: already finished")
        else:
            getattr(self, phase)()
        if cluster.is_lead():
            remove_tree(folder / loop.CHECKPOINTS)

    def teacher(self) -> None:
        self._train_on_gold("teacher", self._pretrained, set())

    def pseudo_labels(self) -> None:
        settings, data, folder = self._config.pseudo_labels, self._data, self._workdir / PHASES[1]
        assert data.unlabeled is not None
        card, load_teacher = self._finished("teacher")
        shards = math.ceil(len(data.unlabeled) / settings.shard_rows)
        if cluster.any_host(len(pseudo_labels.shard_files(folder)) < shards)[0]:
            started = time.perf_counter()
            pseudo_labels.write_pseudo_labels(
                folder,
                data.unlabeled.corpus,
                data.unlabeled.rows,
                self._predictor(load_teacher(), self.prefixes.reading(card.years_as_read)),
                data.classes,
                card.output_temperature,
                year_draw(self._config, data),
                settings.shard_rows,
            )
            seconds = time.perf_counter() - started
            say(f"pseudo_labels: {len(data.unlabeled):,} rows, finished in {seconds:,.0f} s")
        else:
            say("pseudo_labels: already finished")
        labels = pseudo_labels.read_pseudo_labels(folder, data.classes).labels
        pseudo_labels.check_not_collapsed(
            labels, data.train.labels, data.classes, settings.collapse_share
        )

    def student(self) -> None:
        config, workdir = self._config, self._workdir
        teacher, load_teacher = self._finished("teacher")

        def teacher_on_dev() -> tuple[np.ndarray, np.ndarray]:
            dev, labels = self._dev(teacher)
            logits = self._predictor(load_teacher(), self.prefixes).logits(dev.bodies, dev.years)
            return metrics.softmax(logits, teacher.output_temperature), labels

        source = StudentData(
            settings=config.student,
            data=self._data,
            prefixes=self.prefixes,
            stripper=self._stripper("student"),
            seed=self._seed("pseudo_labels"),
            load_pretrained=lambda: self._predictor(self._pretrained(), self.prefixes),
            teacher_on_dev=teacher_on_dev,
        )
        folder, steps = workdir / "student", _student_steps(config, self._data)
        smoothed = folder / loop.CHECKPOINTS / f"smoothed-{stored_id(folder)}.safetensors"
        examples, targets = source.make(workdir / PHASES[1], steps * config.batch_size, smoothed)
        start: Callable[[], Params] = self._pretrained
        years: set[int] = set()
        if config.student.start == "teacher":
            start, years = load_teacher, set(teacher.trained_years)
        self._train("student", start, examples, targets, steps, years)

    def finetune(self) -> None:
        card, load_student = self._finished("student")
        self._train_on_gold("finetune", load_student, set(card.trained_years))

    def _train_on_gold(self, phase: str, start: Callable[[], Params], years: set[int]) -> None:
        train, settings = self._data.train, getattr(self._config, phase)
        steps = math.ceil(settings.epochs * len(train) / self._config.batch_size)
        bodies = self._stripper(phase).bodies(train.corpus, train.rows)
        examples, targets = self.prefixes.examples(bodies, train.years), Targets.hard(train.labels)
        self._train(phase, start, examples, targets, steps, years, settings.patience)

    def _train(
        self,
        phase: str,
        start: Callable[[], Params],
        examples: Examples,
        targets: Targets,
        steps: int,
        earlier_years: set[int],
        patience: int = 0,
    ) -> None:
        config, folder = self._config, self._workdir / phase
        card = self._new_card(phase, earlier_years | stored_model.trained_years(examples.years))
        origin = {"phase": phase, "id": card.id, "parent": card.parent}
        dev, dev_labels = self._dev(card)
        rates = getattr(config, phase).learning_rate, config.teacher.learning_rate
        recipe = Recipe(
            steps=steps,
            batch_size=config.batch_size,
            learning_rate=next((r for r in rates if r is not None), self._spec.usual_learning_rate),
            seed=self._seed(phase),
            warmup=config.optimizer.warmup,
            cosine=config.optimizer.schedule == "cosine",
        )
        say(f"{phase}: {'up to ' * bool(patience)}{steps:,} steps on {len(examples):,} rows")
        trainer = Trainer(
            *(self._spec, start, examples, targets, self.prefixes),
            *(recipe, config.compute, self._devices),
            dev=dev if patience else None,
        )
        epoch = math.ceil(len(examples) / config.batch_size)
        stopping = loop.EarlyStopping(dev_labels, epoch, patience) if patience else None
        with deferred_signals():  # To the end: the last steps are in no checkpoint.
            trained = loop.train(phase, trainer, folder, origin, config.checkpoint, stopping)
            self._store(card, origin, trained, dev_labels)

    def _store(
        self,
        card: ModelCard,
        origin: dict[str, Any],
        trained: loop.Trained,
        dev_labels: np.ndarray,
    ) -> None:
        """Writes the weights, and last the card, which marks the phase as finished."""
        phase, folder = card.phase, self._workdir / card.phase
        if cluster.is_lead():
            remove_tree(folder / stored_model.WEIGHTS)  # Left by an attempt that died here.
        cluster.barrier(f"{phase} trained")
        with Checkpoints(folder / stored_model.WEIGHTS) as weights:
            weights.save(trained.steps, trained.params, origin)
        predictor = self._predictor(trained.params, self.prefixes)
        logits = np.concatenate(
            [write_predictions(self._workdir, card, one, predictor) for one in self._data.dev]
        )
        card = dataclasses.replace(
            card,
            temperature=metrics.fit_temperature(logits, dev_labels),
            steps=trained.steps,
            examples_per_second=trained.examples_per_second,
        )
        if cluster.is_lead():
            stored_model.copy_tokenizer(self._base.tokenizer.folder, folder)
            card.write(folder)
        cluster.barrier(f"{phase} stored")
        score = metrics.macro_f1(dev_labels, logits.argmax(-1))
        say(f"{phase}: dev macro-F1 {score:.4f}, {trained.examples_per_second:,.1f} examples/s")

    def _new_card(self, phase: str, years: set[int]) -> ModelCard:
        """The model's card, but for what training will measure."""
        model = self._config.model
        parent = {"phase": "pretrained", "id": self.inputs["teacher"]["the files of model.name"]}
        if phase != "teacher":
            before = PHASES[PHASES.index(phase) - 1]
            parent = {"phase": before, "id": stored_id(self._workdir / before)}
        return ModelCard(
            phase=phase,
            id=stored_id(self._workdir / phase),
            parent=parent,
            base_model=model.name,
            encoder_config=self._base.pretrained.config,
            labels=self._data.classes,
            text_format=self._base.tokenizer.format,
            trained_years=tuple(sorted(years)),
            unseen_years=model.unseen_years,
            calibrate=model.calibrate,
            temperature=1.0,
            steps=0,
            examples_per_second=0.0,
        )

    def _dev(self, card: ModelCard) -> tuple[Examples, np.ndarray]:
        sets = self._data.dev
        bodies = Ragged.concatenate([dataset.bodies(self.prefixes) for dataset in sets])
        years = card.years_as_read(np.concatenate([dataset.years for dataset in sets]))
        labels = np.concatenate([dataset.labels for dataset in sets])
        return self.prefixes.examples(bodies, years), labels

    def _pretrained(self) -> Params:
        return load_params(self._base.pretrained.folder, self._spec, self._config.seed)

    def _finished(self, phase: str) -> tuple[ModelCard, Callable[[], Params]]:
        card = ModelCard.read(self._workdir / phase)
        return card, functools.partial(stored_model.load_weights, self._workdir / phase, card)

    def _predictor(self, params: Params, prefixes: Prefixes) -> Predictor:
        return Predictor(self._spec, params, prefixes, self._config.compute, self._devices)

    def _stripper(self, phase: str) -> Stripper:
        return Stripper(self._base.tokenizer, self._config.data.stripped_share, self._seed(phase))

    def _seed(self, phase: str) -> int:
        return self._config.seed * len(PHASES) + PHASES.index(phase)


def teacher_epochs(config: Config, rows: int) -> float:
    """A teacher that stops early neglects the rare classes, and its student inherits that."""
    return config.teacher.epochs or min(max(math.ceil(80_000 / rows), 2), 20)


def _student_steps(config: Config, data: RunData) -> int:
    two_passes = math.ceil(2 * len(data.unlabeled or ()) / config.batch_size)
    return config.student.steps or min(max(two_passes, 100), 4000)


def year_draw(config: Config, data: RunData) -> YearDraw | None:
    settings = config.pseudo_labels
    if settings.years == "true" or data.unlabeled is None:
        return None
    years = np.concatenate([data.train.years, data.unlabeled.years])
    first, last = settings.first_year or int(years.min()), settings.last_year or int(years.max())
    if first > last:
        raise TempflaxError(f"pseudo_labels.first_year ({first}) is after last_year ({last}).")
    return YearDraw(config.seed, first, last)


def _phase_inputs(config: Config, base: BaseModel, data: RunData) -> PhaseInputs:
    """What each phase's result depends on. A key with spaces stands for a hash of contents."""
    year_draw(config, data)  # A wrong range is refused before the teacher trains.
    harmless = ("model.name", "pseudo_labels.collapse_share")
    settings = {key: value for key, value in flatten(config).items() if key not in harmless}

    def section(*names: str) -> dict[str, Any]:
        return {key: value for key, value in settings.items() if key.split(".")[0] in names}

    def contents(role: str, datasets: list[Dataset]) -> dict[str, Any]:
        return {
            f"the contents of data.{role}": [one.corpus.fingerprint for one in datasets],
            f"the rows used from data.{role} (which also depend on the other data.* keys)": [
                one.rows_fingerprint for one in datasets
            ],
        }

    inputs = {phase: section(phase) for phase in PHASES}
    inputs["teacher"] |= section("seed", "batch_size", "model", "optimizer")
    inputs["teacher"] |= {"data.stripped_share": config.data.stripped_share}
    inputs["teacher"] |= {"the files of model.name": base.pretrained.fingerprint()}
    inputs["teacher"] |= contents("train", [data.train]) | contents("dev", data.dev)
    inputs["teacher"] |= {"the names of the classes": list(data.classes)}
    inputs["pseudo_labels"] |= contents("unlabeled", [data.unlabeled] if data.unlabeled else [])
    for before, phase in itertools.pairwise(PHASES):
        inputs[phase] = inputs[before] | inputs[phase]
    return inputs
