from dataclasses import dataclass, field

import pytest

from dan_platform.readers.records import ReadOptions
from dan_platform.stages.corpus.clusters import refresh_clusters
from dan_platform.stages.corpus.holdout import refresh_holdout
from dan_platform.stages.corpus.importing import import_prompts
from dan_platform_tests.harness import Dan, Reports
from dan_platform_tests.marker import MARKER, files_holding
from dan_platform_tests.stages import steps


@dataclass
class Corpus:
    """Calls the stage itself, which spares each test the seconds of a Dagster run."""

    dan: Dan
    reports: Reports = field(default_factory=Reports)

    def add(self, **prompts):
        """Each keyword is a file's id, with a text, or with a text and a date."""
        rows = [
            {"id": name, "prompt": given}
            if isinstance(given, str)
            else {"id": name, "prompt": given[0], "first_seen": given[1]}
            for name, given in prompts.items()
        ]
        import_prompts(self.dan.study, self.dan.vault, [self.dan.write_csv("added.csv", rows)], ReadOptions())
        return self

    def cluster(self, **sections):
        if sections:
            self.dan.configure(**sections)
        self.reports, study = Reports(), self.dan.study
        refresh_clusters(study, self.dan.vault, self.reports)
        refresh_holdout(study, self.reports)
        return self

    def values(self, sql):
        """Rows as tuples, or as bare values when there is one column."""
        return [row[0] if len(row) == 1 else row for row in steps.rows(self.dan, sql)]

    def members(self, column="cluster_id"):
        return dict(self.values(f"select external_id, {column} from cluster_members join prompts using (prompt_id)"))

    def assert_no_text_got_out(self):
        assert files_holding(self.dan.home) == []
        said = [*self.dan.transcript, *self.reports.notes, *self.reports.warnings]
        assert MARKER.lower() not in "".join(said).lower()


@pytest.fixture
def corpus(dan):
    return Corpus(dan)
