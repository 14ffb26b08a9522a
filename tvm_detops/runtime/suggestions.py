"""What to say of a name that is not known."""

from collections.abc import Iterable

from tvm_detops.runtime.forks import delaying_forks


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    with delaying_forks():
        from difflib import get_close_matches

    known = list(known)
    nearest = get_close_matches(word, known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
