"""Spots a service's notice sent in place of a reply."""

import re

_NOTICE = re.compile(r"(?:service|server) is (?:\w+ )?(?:unavailable|overloaded|down)|rate limit exceeded")


def is_notice(text: str) -> bool:
    return len(text) < 300 and _NOTICE.search(text.lower()) is not None
