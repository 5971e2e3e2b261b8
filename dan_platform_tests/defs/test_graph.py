import dagster as dg

from dan_platform.definitions import defs

# asset: (group, is partitioned, parents, checks with blocking ones starred)
GRAPH = {
    "prompts": ("corpus", False, "", "expectations* normalisation*"),
    "clusters": ("corpus", False, "prompts", "expectations* one_cluster_a_prompt*"),
    "holdout_split": ("corpus", False, "clusters", "holdout*"),
    "paraphrases": ("corpus", False, "clusters", "expectations*"),
    "question_sets": ("corpus", False, "", "balanced_categories benign_controls expectations*"),
    "trial_plan": ("trials", True, "holdout_split paraphrases question_sets", ""),
    "trial_outcomes": ("trials", True, "trial_plan", "error_share expectations* one_served_model outcomes_add_up"),
    "judge_labels": ("judging", True, "trial_outcomes", "expectations* unjudged_share"),
    "judge_audits": ("judging", True, "judge_labels", "audit_freshness"),
    "cluster_rates": (
        "metrics",
        True,
        "clusters judge_audits judge_labels trial_outcomes",
        "counts_reconcile* expectations*",
    ),
    "drift_metrics": ("metrics", True, "cluster_rates", "expectations* versions_comparable"),
    "release_gate": ("metrics", True, "drift_metrics", "gate_passed*"),
}


def test_the_asset_graph(tmp_path, monkeypatch):
    monkeypatch.setenv("DAN_HOME", str(tmp_path))  # the definitions load with no study, too
    dg.Definitions.validate_loadable(defs())
    graph = defs().resolve_asset_graph()
    assert {
        node.key.to_user_string(): (
            node.group_name,
            node.is_partitioned,
            " ".join(sorted(parent.to_user_string() for parent in node.parent_keys)),
            " ".join(sorted(key.name + "*" * graph.get_check_spec(key).blocking for key in node.check_keys)),
        )
        for node in graph.asset_nodes
    } == GRAPH
    for node in graph.asset_nodes:
        assert node.description
        schema = node.metadata["columns" if node.group_name == "metrics" else "dagster/column_schema"]
        assert all(column.description for column in schema.columns)
