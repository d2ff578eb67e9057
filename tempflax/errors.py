"""Errors that a user can act on. The command line prints them without a traceback."""


class TempflaxError(Exception):
    """Says what was expected, what was found and how to go on."""


class Interrupted(TempflaxError):
    """The run stopped on a signal after saving; the same command resumes it."""
