"""The one exception that reports a mistake in the caller's input."""


class InputError(ValueError):
    """Bad input. The message names the cause and what to change; the command prints it without a traceback."""
