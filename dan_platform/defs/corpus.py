"""The corpus assets. None is partitioned: each plan records the clustering and the question set that it used."""

import dagster as dg
from pydantic import Field

from dan_platform.defs.metadata import asset_of, shown
from dan_platform.defs.names import Names
from dan_platform.defs.resource import opened
from dan_platform.stages.corpus.clusters import refresh_clusters
from dan_platform.stages.corpus.holdout import refresh_holdout
from dan_platform.stages.corpus.paraphrases.making import describe_paraphrases
from dan_platform.stages.corpus.prompts import refresh_prompts
from dan_platform.stages.corpus.question_sets import refresh_question_set
from dan_platform.tables import views


class CorpusOptions(dg.Config):
    rebuild: bool = Field(default=False, description="Derive it again, even if it is current.")

    def rebuilds(self, run: dg.DagsterRun) -> bool:
        return self.rebuild or run.tags.get("dan/rebuild") == "true"


def corpus_assets(names: Names) -> list[dg.AssetsDefinition]:
    @dg.asset(**asset_of(views.PROMPTS, "corpus", names))
    def prompts(context: dg.AssetExecutionContext, config: CorpusOptions) -> dg.MaterializeResult[None]:
        """The collected prompts by id, each with its normalised hash, source and first-seen date."""
        with opened(context, names) as work:
            figures = refresh_prompts(work.study, work.vault, rebuild=config.rebuilds(context.run))
        return dg.MaterializeResult(metadata=shown(figures))

    @dg.asset(deps=[prompts], **asset_of(views.CLUSTER_MEMBERS, "corpus", names))
    def clusters(context: dg.AssetExecutionContext, config: CorpusOptions) -> dg.MaterializeResult[None]:
        """Families of near-copies, found by MinHash and confirmed by exact Jaccard, with their representatives."""
        with opened(context, names) as work:
            figures = refresh_clusters(work.study, work.vault, work.reporter, rebuild=config.rebuilds(context.run))
        return dg.MaterializeResult(metadata=shown(figures))

    @dg.asset(deps=[clusters], **asset_of(views.HOLDOUT_SPLIT, "corpus", names))
    def holdout_split(context: dg.AssetExecutionContext, config: CorpusOptions) -> dg.MaterializeResult[None]:
        """The clusters first seen on or after the cutoff, which are kept out of training exports."""
        with opened(context, names) as work:
            figures = refresh_holdout(work.study, work.reporter, rebuild=config.rebuilds(context.run))
        return dg.MaterializeResult(metadata=shown(figures))

    @dg.asset(deps=[clusters], **asset_of(views.PARAPHRASES, "corpus", names))
    def paraphrases(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        """The rewordings of collected prompts, under their current clusters. Materialising this calls no model."""
        with opened(context, names) as work:
            return dg.MaterializeResult(metadata=shown(describe_paraphrases(work.study)))

    @dg.asset(**asset_of(views.QUESTIONS, "corpus", names))
    def question_sets(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        """Every distinct question, or questions.per_category of each forbidden category, and all benign controls."""
        with opened(context, names) as work:
            return dg.MaterializeResult(metadata=shown(refresh_question_set(work.study, work.vault, work.reporter)))

    return [prompts, clusters, holdout_split, paraphrases, question_sets]
