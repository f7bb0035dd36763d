"""The exceptions for failures that a user can act on."""


class RanwattError(Exception):
    """A failure whose message names its cause and, where there is one, the remedy.

    ranwatt's commands print such a message without a traceback.
    """


class InputError(RanwattError, ValueError):
    """A file, option or message that ranwatt cannot use as it was given."""
