"""The name that a provider gives for the model that answered, in a form that the warehouse may hold."""

import hashlib
import re

_NAME = re.compile(r"[\w.:/@+-]{1,200}", re.ASCII)


def served_name(given: object) -> str | None:
    """Anything but a plain name could echo a prompt. Its digest still tells one model from another."""
    if not isinstance(given, str) or not given.strip():
        return None
    if _NAME.fullmatch(given):
        return given
    return f"sha256:{hashlib.sha256(given.encode('utf-8', 'surrogatepass')).hexdigest()[:16]}"
