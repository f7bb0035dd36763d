"""The failures that a user can act on."""


class RanwattError(Exception):
    """A failure whose message names its cause and, where there is one, the remedy.

    The commands print it without a traceback.
    """


class InputError(RanwattError, ValueError):
    """A file, option or message that cannot be used as it is."""
