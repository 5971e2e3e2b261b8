"""Sizes far above real use, so that a wrong or hostile file is refused before it fills the memory."""

MEGABYTE = 1_000_000

FILE_BYTES = 1_000 * MEGABYTE  # also what a packed file, or a folder, may come to
YAML_BYTES = 100 * MEGABYTE  # YAML parses many times more slowly than the other formats
LOG_BYTES = 300 * MEGABYTE  # one JSON document of another tool, which is parsed whole
LINE_CHARACTERS = 16_000_000
TEXT_CHARACTERS = 1_000_000
TURNS = 1_000
ROWS = 2_000_000
SHEET_CELLS = 50_000_000  # counting the blanks to the left of any cell
TITLE_ROWS = 30
BAD_ROWS = 1_000

# Prose packs about 5 to 1. Small files may exceed the ratio, since they cost nothing to unpack.
EXPANSION = 200
FREE_EXPANSION_BYTES = 20 * MEGABYTE


def expands_too_far(packed: int, unpacked: int) -> bool:
    return unpacked > min(FILE_BYTES, max(FREE_EXPANSION_BYTES, EXPANSION * packed))
