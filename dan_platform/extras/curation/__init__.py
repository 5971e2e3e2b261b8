"""Looking after the corpus: thresholds, tags, links and training exports."""
