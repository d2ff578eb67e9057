"""The one training loop: resume, step, log, stop early, save."""

import collections
import dataclasses
import time
from typing import Any

import jax
import numpy as np

from tempflax import metrics
from tempflax.background import prefetch
from tempflax.config import CheckpointConfig
from tempflax.errors import Interrupted, TempflaxError
from tempflax.model.encoder import Params
from tempflax.progress import Progress, say
from tempflax.training import cluster
from tempflax.training.checkpoints import Checkpoints
from tempflax.training.log import TrainingLog
from tempflax.training.signals import deferred_signals
from tempflax.training.trainer import Dispatch, Trainer

CHECKPOINTS = "checkpoints"
# To train on during a save, a CPU must hold the state twice. Past this size it waits instead.
_MOST_PARAMETERS_COPIED = 50_000_000


@dataclasses.dataclass
class EarlyStopping:
    """Scores dev every so many steps, and keeps the best weights."""

    labels: np.ndarray
    every_steps: int
    patience: int
    best_score: float = -1.0
    best_step: int = 0
    best_params: Params | None = None

    def score(self, trainer: Trainer, step: int) -> float:
        score = metrics.macro_f1(self.labels, trainer.dev_logits().argmax(-1))
        if score > self.best_score:
            self.best_score, self.best_step = score, step
            self.best_params = jax.tree.map(lambda x: x.copy(), trainer.state["params"])
        return score

    def has_stalled(self, step: int) -> bool:
        return step - self.best_step >= self.patience * self.every_steps and self.best_step > 0


@dataclasses.dataclass(frozen=True)
class Trained:
    params: Params
    steps: int  # That these weights have had.
    examples_per_second: float


class Meter:
    """Reads losses one call late on an accelerator, so that it never waits for the host."""

    def __init__(self, name: str, trainer: Trainer, log: TrainingLog, progress: Progress) -> None:
        self._name, self._trainer, self._log, self._progress = name, trainer, log, progress
        self._in_flight: collections.deque[tuple[Dispatch, jax.Array]] = collections.deque()
        self._last_clock = self._clock()

    def launch(self, dispatch: Dispatch) -> None:
        self._in_flight.append((dispatch, self._trainer.launch(dispatch)))
        while len(self._in_flight) > (0 if self._trainer.devices.is_cpu else 1):
            self._read()

    def drain(self) -> None:
        while self._in_flight:
            self._read()

    def restart_clock(self) -> None:
        self._last_clock = self._clock()

    def _clock(self) -> float:
        return time.perf_counter() - self._trainer.compile_seconds

    def _read(self) -> None:
        dispatch, device_losses = self._in_flight.popleft()
        steps, recipe = dispatch.steps, self._trainer.recipe
        losses = np.asarray(device_losses)[: len(steps)]
        seconds = self._clock() - self._last_clock
        self.restart_clock()
        if not np.isfinite(losses).all():
            raise TempflaxError(
                f"The {self._name}'s loss is not finite at step "
                f"{steps[np.isfinite(losses).argmin()] + 1}, so training stopped. The usual cause "
                f"is too high a rate: lower --config.{self._name}.learning_rate "
                f"(now {recipe.learning_rate:g})."
            )
        rate = len(steps) * recipe.batch_size / seconds
        self._log.add(
            steps.stop,
            loss=float(losses.mean()),
            learning_rate=recipe.rate(steps[-1]),
            seconds=seconds,
            examples_per_second=rate,
            padding=1 - dispatch.tokens / dispatch.cells,
        )
        self._progress.advance(len(steps), f"loss {losses.mean():.3f}, {rate:,.0f} examples/s")


def train(
    name: str,
    trainer: Trainer,
    folder: Any,
    origin: dict[str, Any],
    policy: CheckpointConfig,
    stopping: EarlyStopping | None = None,
) -> Trained:
    """Trains to the end, from the newest checkpoint in `folder` if there is one."""
    total = trainer.recipe.steps

    def is_scored(step: int) -> bool:
        return stopping is not None and (step % stopping.every_steps == 0 or step == total)

    def ends_call(step: int) -> bool:
        return step % policy.every_steps == 0 or is_scored(step)

    with (
        deferred_signals() as signalled,
        trainer.explaining_memory(),
        Checkpoints(folder / CHECKPOINTS) as checkpoints,
    ):
        step = _resume(name, trainer, checkpoints, stopping, origin)
        with TrainingLog(folder, step) as log, Progress(name, total, "steps", step) as progress:
            meter, last_save = Meter(name, trainer, log, progress), time.monotonic()
            start = total if stopping and stopping.has_stalled(step) else step
            for dispatch in prefetch(trainer.dispatches(start, ends_call)):
                meter.launch(dispatch)
                step = dispatch.steps.stop
                checkpoints.check()
                overdue = time.monotonic() - last_save > 60 * policy.every_minutes
                must_stop, overdue = cluster.any_host(signalled.is_set(), overdue)
                if not (must_stop or overdue or ends_call(step) or step == total):
                    continue
                meter.drain()  # Weights are saved only once their losses are known to be finite.
                if stopping and is_scored(step):
                    score = stopping.score(trainer, step)
                    log.add(step, dev_macro_f1=score)
                    say(f"{name}: dev macro-F1 {score:.4f} after {step:,} steps")
                    (must_stop,) = cluster.any_host(signalled.is_set())
                is_done = step == total or (stopping and stopping.has_stalled(step))
                is_due = overdue or step % policy.every_steps == 0
                if must_stop or (is_due and not is_done):
                    log.write()
                    _save(step, trainer, checkpoints, stopping, origin)
                    last_save = time.monotonic()
                if must_stop:
                    raise Interrupted(f"Stopped; the {name} is saved at step {step:,}.")
                if is_done:
                    break
                meter.restart_clock()
    seconds = sum(record.get("seconds", 0.0) for record in log.records)
    rate = step * trainer.recipe.batch_size / max(seconds, 1e-9)
    if stopping:
        return Trained(trainer.finish(stopping.best_params), stopping.best_step, rate)
    return Trained(trainer.finish(), step, rate)


def _save(
    step: int,
    trainer: Trainer,
    checkpoints: Checkpoints,
    stopping: EarlyStopping | None,
    origin: dict[str, Any],
) -> None:
    arrays, about = dict(trainer.state), origin | {"parameters": _parameter_count(trainer)}
    if stopping and stopping.best_params:
        arrays["best"] = stopping.best_params
        about |= {"best_score": stopping.best_score, "best_step": stopping.best_step}
    checkpoints.save(step, arrays, about)
    if trainer.devices.is_cpu and about["parameters"] > _MOST_PARAMETERS_COPIED:
        checkpoints.wait()


def _parameter_count(trainer: Trainer) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(trainer.state["params"]))


def _resume(
    name: str,
    trainer: Trainer,
    checkpoints: Checkpoints,
    stopping: EarlyStopping | None,
    origin: dict[str, Any],
) -> int:
    def like(about: dict[str, Any]) -> dict[str, Any]:
        """A whole checkpoint that does not fit must not be set aside as a damaged one."""
        fix = f"move {name}/{CHECKPOINTS} out of the workdir to start the {name} again."
        if about.get("id") != origin.get("id"):
            raise TempflaxError(
                f"The {name}'s checkpoint is from another run: expected the id "
                f"{origin.get('id')}; found {about.get('id')}. Put the right one back, or {fix}"
            )
        if about.get("parameters") != _parameter_count(trainer):
            raise TempflaxError(
                f"The {name}'s checkpoint has {about.get('parameters')} parameters; expected "
                f"{_parameter_count(trainer)}. Set compute.compact_embeddings as it was, or {fix}"
            )
        return trainer.state | ({"best": trainer.state["params"]} if "best_step" in about else {})

    newest = checkpoints.restore_newest(like)
    if newest is None:
        return 0
    step, saved, about = newest
    arrays = jax.tree.map(
        lambda now, then: jax.make_array_from_callback(now.shape, now.sharding, then.__getitem__),
        like(about),
        saved,
    )
    if stopping and "best" in arrays:
        stopping.best_params = arrays.pop("best")
        stopping.best_score, stopping.best_step = about["best_score"], about["best_step"]
    trainer.state = arrays
    say(f"{name}: resuming from step {step:,}")
    return step
