"""A phase's loss and throughput, as JSON Lines and as TensorBoard events."""

import json
import time
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from tempflax.files import PathLike, as_path, atomic_write
from tempflax.training import cluster

LOG_FILE = "log.jsonl"
_SECONDS_BETWEEN_WRITES = 30.0


def read_log(folder: PathLike) -> list[dict[str, Any]]:
    path = as_path(folder) / LOG_FILE
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


class TrainingLog:
    def __init__(self, folder: PathLike, step: int) -> None:
        """Forgets whatever an earlier attempt logged after `step`, where this one starts."""
        self._path = as_path(folder) / LOG_FILE
        self.records = [record for record in read_log(folder) if record["step"] <= step]
        self._written = time.monotonic()
        self._events = None
        if cluster.is_lead():
            events = as_path(folder) / "events"
            events.mkdir(parents=True, exist_ok=True)
            # SummaryWriter's thread dies on a full disk, and its queue then blocks for ever.
            self._events = EventsWriter(str(events / "events"))
            restart = SessionLog(status=SessionLog.START)
            self._events.write_event(Event(step=step + 1, session_log=restart))

    def add(self, step: int, **values: float) -> None:
        self.records.append({"step": step, **values})
        if self._events:
            scalars = [{"tag": name, "simple_value": value} for name, value in values.items()]
            event = Event(wall_time=time.time(), step=step, summary={"value": scalars})
            self._events.write_event(event)
        if time.monotonic() - self._written > _SECONDS_BETWEEN_WRITES:
            self.write()

    def write(self) -> None:
        """Rewrites the whole file, since a bucket cannot append."""
        self._written = time.monotonic()
        if self._events:
            with atomic_write(self._path) as file:
                file.writelines(json.dumps(record) + "\n" for record in self.records)
            self._events.flush()

    def __enter__(self) -> "TrainingLog":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.write()
        finally:
            if self._events:
                self._events.close()
