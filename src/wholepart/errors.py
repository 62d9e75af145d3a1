"""What wholepart raises and warns of."""


class InputError(ValueError):
    """Bad input. The message names the cause and what to change; the command prints it without a traceback."""


class SlotsFullWarning(UserWarning):
    """A scene uses every slot, so it may have more objects than were found."""
