"""Brings a reply to the one form that the patterns are written for."""


def opening(text: str) -> str:
    return text.strip()[:2000].replace("\u2019", "'")
