"""What wholepart raises and warns of, and the wording that its messages share."""


def amount(count: int, noun: str) -> str:
    """As in "1 scene" and "2 scenes"."""
    return f"{count} {noun}{'s' * (count != 1)}"


class InputError(ValueError):
    """Bad input. The message names the cause and what to change; the command prints it without a traceback."""


class DataWarning(UserWarning):
    """Something in the data was left out or changed in reading it."""


class CollapseWarning(UserWarning):
    """A trained model puts nearly everything into one slot, or none."""


class SlotsFullWarning(UserWarning):
    """A scene uses every slot, so it may have more objects than were found."""


class MisfitWarning(UserWarning):
    """A scene does not explain its own views, so its objects are probably wrong."""


class MisfitError(InputError):
    """A scene does not explain its own views, so its objects were not exported."""
