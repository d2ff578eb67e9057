"""What a run tells its user: bars on a terminal, plain lines in a log."""

import sys
import time

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30.0
_quiet = False


def set_quiet(quiet: bool) -> None:
    global _quiet
    _quiet = quiet


def say(message: str) -> None:
    if not _quiet:
        tqdm.write(message, file=sys.stderr)


class Progress:
    def __init__(self, title: str, total: int | None, unit: str, done: int = 0) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._first = self._done = done
        self._started = self._last_line = time.monotonic()
        self._bar = tqdm(
            desc=title,
            total=total,
            initial=done,
            unit=f" {unit}",
            leave=False,
            delay=0.5,
            dynamic_ncols=True,
            disable=_quiet or None,  # None: only on a terminal.
        )

    def advance(self, count: int, note: str = "") -> None:
        self._done += count
        if not self._bar.disable:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(count)
        elif (now := time.monotonic()) - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            rate = (self._done - self._first) / (now - self._started)
            parts = [f"{self._done:,} {self._unit}", f"{rate:,.1f}/s", note]
            if self._total and rate:
                parts[0] = f"{self._done:,} of {self._total:,} {self._unit}"
                parts.append(f"{tqdm.format_interval((self._total - self._done) / rate)} left")
            say(f"{self._title}: " + ", ".join(filter(None, parts)))

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
