"""The command line: flags and printing. Commands import what they need, so help is instant."""

import _thread
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any

import tempflax
from tempflax.cli import parsing
from tempflax.cli.commands import COMMANDS
from tempflax.config_loading import suggest
from tempflax.errors import Interrupted, TempflaxError

EXIT_ERROR = 1
EXIT_USAGE = 2
EXIT_RETRY = 75  # EX_TEMPFAIL: a scheduler should run the same command again.


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGINT):  # A background job starts with SIGINT ignored.
        signal.signal(number, signal.default_int_handler)
    sys.unraisablehook = _repeat_lost_interrupt
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs what we report as errors.
    status = dispatch(sys.argv[1:])
    sys.stdout.flush()
    sys.stderr.flush()
    if status:
        if cluster := sys.modules.get("tempflax.training.cluster"):  # Else none was joined.
            cluster.leave()
        os._exit(status)  # Threads that wait on a pipe or on another host must not hold us.


def dispatch(arguments: Sequence[str]) -> int:
    """Runs one command and returns its exit status."""
    name = arguments[0] if arguments else "--help"
    try:
        if name == "--version":
            print(f"tempflax {tempflax.__version__}")
        elif name in (*parsing.HELP_FLAGS, "help"):
            print(parsing.overview(COMMANDS))
        elif name not in COMMANDS:
            raise parsing.UsageError(f"There is no command {name!r}.{suggest(name, COMMANDS)}")
        elif set(arguments) & set(parsing.HELP_FLAGS):
            print(COMMANDS[name].help(name))
        else:
            COMMANDS[name].run(COMMANDS[name].parse(name, arguments[1:]))
    except (Interrupted, KeyboardInterrupt) as stop:
        resume = " The same command resumes." * (name in ("run", "ablate"))
        return _fail(f"{str(stop) or 'Stopped.'}{resume}", EXIT_RETRY)
    except parsing.UsageError as error:
        return _fail(f"{error} See tempflax --help.", EXIT_USAGE)
    except BrokenPipeError:  # Such as `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (TempflaxError, OSError) as error:
        return _fail(str(error), EXIT_ERROR)
    return 0


def _repeat_lost_interrupt(lost: Any) -> None:
    """Python drops an exception raised in a callback, such as JAX's on garbage collection."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, _thread.interrupt_main, [signal.SIGTERM]).start()
    elif str(lost.exc_value) != "Event loop is closed":  # Orbax, after an error that we report.
        sys.__unraisablehook__(lost)


def _fail(message: str, status: int) -> int:
    print(f"tempflax: {message}", file=sys.stderr)
    return status
