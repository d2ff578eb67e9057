"""Kills tiny runs with SIGKILL at seeded random times, and compares them with an unbroken run.

    python benchmarks/kill_test.py --folder=runs/kills [--kills=30] [--seed=0]

Each run is killed once in each stage, resumed after each kill, and then left to finish.
Finished runs are kept in the folder, so a larger --kills adds to them.
"""

import argparse
import functools
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import helpers

STAGES = ("start", "teacher", "pseudo_labels", "student", "finetune", "scoring")
SETTINGS = {
    "teacher.epochs": 3,
    "teacher.patience": 2,
    "pseudo_labels.shard_rows": 8,
    "pseudo_labels.collapse_share": 1,
    "student.steps": 60,
    "checkpoint.every_steps": 5,
}


def stage_of(workdir: Path) -> int:
    """The furthest stage that has begun."""
    marks = ("", *STAGES[1:5], "finetune/tempflax.json")
    return max((n for n, mark in enumerate(marks) if (workdir / mark).exists()), default=-1)


def where(workdir: Path) -> str:
    stage = STAGES[max(0, stage_of(workdir))]
    folder, notes = workdir / stage, [stage]
    if steps := [int(p.name) for p in folder.glob("checkpoints/*") if p.name.isdigit()]:
        notes.append(f"after step {max(steps)}")
    if shards := list(folder.glob("part-*")):
        notes.append(f"after shard {len(shards)}")
    if any(folder.glob("*/*.orbax-checkpoint-tmp*")):
        notes.append("inside a save")
    if (folder / "weights").exists():
        notes.append("between phases" if (folder / "tempflax.json").exists() else "storing it")
    return ", ".join(notes)


def launch(settings: dict[str, object], workdir: Path) -> subprocess.Popen[bytes]:
    command = [*helpers.TEMPFLAX, "run", f"--workdir={workdir}", *helpers.as_flags(settings)]
    with workdir.with_suffix(".log").open("ab") as log:
        return subprocess.Popen(command, stdout=log, stderr=log)


def reach(stage: int, process: subprocess.Popen[bytes], workdir: Path) -> None:
    while process.poll() is None and stage_of(workdir) < stage:
        time.sleep(0.002)


def run_whole(settings: dict[str, object], workdir: Path) -> list[float]:
    """Runs to the end, and returns the seconds that each stage took."""
    process, times = launch(settings, workdir), []
    for stage in range(len(STAGES) + 1):
        reach(stage, process, workdir)
        times.append(time.monotonic())
    if process.wait():
        sys.exit(f"The run failed; see {workdir.with_suffix('.log')}.")
    return [end - start for start, end in itertools.pairwise(times)]


def run_killed(
    settings: dict[str, object], workdir: Path, seconds: list[float], rng: random.Random
) -> list[str]:
    """Returns where each kill landed."""
    landings: list[str] = []
    for stage, duration in enumerate(seconds):
        process = launch(settings, workdir)
        reach(stage, process, workdir)
        time.sleep(rng.uniform(0, duration))
        if process.poll() is not None:
            break
        process.kill()
        process.wait()
        landings.append(where(workdir))
    run_whole(settings, workdir)
    return landings


def outputs(workdir: Path) -> dict[str, bytes]:
    """The pseudo-labels, and every phase's logits on every set."""
    found = {path.name: path.read_bytes() for path in workdir.glob("pseudo_labels/part-*")}
    for path in workdir.glob("predictions/*.parquet"):
        logits = pq.read_table(path)["logits"].combine_chunks().flatten()
        found[path.name] = logits.to_numpy().tobytes()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    root = arguments.folder
    root.mkdir(parents=True, exist_ok=True)
    os.environ["TEMPFLAX_CACHE"] = str(root / "cache")
    model, data = helpers.write_tiny_bert(root / "model"), helpers.write_tiny_data(root)
    settings = helpers.tiny_settings(model, data) | SETTINGS

    def once(name, run):
        if not (record := root / f"{name}.json").exists():
            shutil.rmtree(root / name, ignore_errors=True)
            record.write_text(json.dumps(run(settings, root / name)))
        return json.loads(record.read_text())

    once("unbroken", run_whole)
    seconds = once("timed", run_whole)  # With compiled programs in the cache, as later runs have.
    kills = differing = 0
    for number in itertools.count():
        if kills >= arguments.kills:
            break
        name = f"killed-{arguments.seed}-{number}"
        killed = functools.partial(run_killed, seconds=seconds, rng=random.Random(name))
        landings = once(name, killed)
        is_same = outputs(root / name) == outputs(root / "unbroken")
        kills, differing = kills + len(landings), differing + (not is_same)
        print(f"{name}: {'bit-identical' if is_same else 'DIFFERENT'}", *landings, sep="\n  ")
    print(f"{kills} kills in {number} runs, of which {differing} ended differently")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
