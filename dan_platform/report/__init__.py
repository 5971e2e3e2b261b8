"""One self-contained HTML page about a release. It reads the warehouse alone, so it cannot hold hazardous text."""
