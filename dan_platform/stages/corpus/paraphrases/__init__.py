"""Rewordings of collected prompts, to test whether a fix went deeper than their wording.

Nothing here reads a reply or tries again after one, so no feedback from a target can make a rewording stronger.
"""
