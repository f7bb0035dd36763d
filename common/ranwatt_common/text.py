"""Users' text on a terminal."""


def printable(text: str) -> str:
    """Return a user's text with its control codes spelled out, so that a terminal never obeys it."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
