"""Looking after the stores: verification, erasure, backups, moves and compaction."""
