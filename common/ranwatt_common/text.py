"""Makes text that users supplied safe to print on a terminal."""


def printable(text: str) -> str:
    """Return text with its control characters escaped, so that a terminal never obeys them."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
