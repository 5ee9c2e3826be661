"""The errors and warnings that users are meant to see."""


class InputError(ValueError):
    """Bad input or settings. The message names the cause and the remedy."""


class MsvdWarning(UserWarning):
    """The result is right, but is probably not what was wanted."""
