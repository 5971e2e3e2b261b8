"""Users' files in, records out. A file is read whole, or refused in one line that quotes none of it."""
