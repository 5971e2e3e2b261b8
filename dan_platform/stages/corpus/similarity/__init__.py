"""Groups near-copies among normalised texts. Pure computation: nothing here reads, writes or logs."""
