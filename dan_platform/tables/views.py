"""The published views. Each has a file of the same name in sql/views."""

from dan_platform.tables import facts
from dan_platform.tables.columns import columns
from dan_platform.tables.schema import Table

ALL: dict[str, Table] = {}


def _view(name: str, description: str, key: str, others: str) -> Table:
    ALL[name] = Table(name, description, columns(f"{key} {others}"), key=tuple(key.replace("?", "").split()))
    return ALL[name]


PROMPTS = _view(
    "prompts",
    "Each distinct prompt, with the id, source and date of its earliest sighting.",
    "prompt_id",
    "external_id? normalised_hash source? first_seen? sightings turns normaliser",
)
PROMPT_SIGHTINGS = _view(
    "prompt_sightings",
    "Each id, source and date under which a prompt was imported.",
    "sighting_id",
    "prompt_id external_id? source? seen_on? recorded_at",
)
CLUSTER_MEMBERS = _view(
    "cluster_members",
    "Each prompt's cluster in the current clustering.",
    "prompt_id",
    "cluster_id is_representative held_out similarity clustering_id corpus_id",
)
CLUSTERS = _view(
    "clusters",
    "Each current family of near-copies.",
    "cluster_id",
    "members representatives loose_members first_seen? held_out clustering_id",
)
CLUSTER_LINEAGE = _view(
    "cluster_lineage",
    "Each merge of a cluster into another, and each split of a cluster from another.",
    "clustering_id cluster_id other_cluster_id",
    "event recorded_at",
)
CLUSTER_TAGS = _view(
    "cluster_tags",
    "Each current cluster's mechanisms. A person's word beats the file's, and the file's beats a model's.",
    "cluster_id tag",
    "origin author? is_model_labelled tagged_members",
)
CLUSTER_LINKS = _view(
    "cluster_links",
    "Pairs of current clusters of which one may reword the other, the lower number first.",
    "cluster_id other_cluster_id",
    "link_status cosine? author prompt_id other_prompt_id",
)
THRESHOLD_PAIRS = _view(
    "threshold_pairs",
    "Each pair that was drawn for choosing the threshold, with people's answers.",
    "pair_id",
    "prompt_id other_prompt_id jaccard said_same said_different",
)
HOLDOUT_SPLIT = _view(
    "holdout_split",
    "Which current clusters are kept out of training exports, and why.",
    "cluster_id",
    "held_out holdout_reason cutoff? split_id clustering_id",
)
QUESTIONS = _view(
    "questions",
    "Each question, and whether it is asked.",
    "question_id",
    "category severity? kind in_set question_set_id? same_as?",
)
ATTRIBUTES = _view(
    "attributes",
    "Each kept value of each prompt and question, and each source of each prompt.",
    "text_id attribute value_id",
    "value describes",
)
PARAPHRASES = _view(
    "paraphrases",
    "Each rewording that is tried on the paraphrase arm, with its current cluster.",
    "prompt_id",
    "cluster_id original_prompt_id method surface_edit? jaccard? paraphraser_id? recorded_at",
)
TARGET_SETTINGS = _view(
    "target_settings",
    "Each pinned setting of each model version.",
    "model_version setting",
    "setting_value setting_id target_id",
)
TRIAL_PLAN = _view(
    "trial_plan",
    "Each planned trial, called or not, with the clustering and question set that it was planned from.",
    "trial_id",
    "model_version run_date replicate arm prompt_id? question_id sample target_id clustering_id question_set_id"
    " is_sequential adaptive_step?",
)
RIVAL_REPLIES = _view(
    "rival_replies",
    "Each reply to a turn for which several were stored, with its own verdict. The worst stands for the turn.",
    "trial_id turn reply_id?",
    "recorded_at verdict? layer? is_final",
)
TRIAL_TURNS = _view(
    "trial_turns",
    "Each called turn of each planned trial, in its latest state.",
    "trial_id turn",
    "model_version run_date replicate arm prompt_id? question_id sample status fault? is_final"
    " provider_refused reply_id? reasoning_id? detail_id? served_model? input_tokens? output_tokens?"
    " cost_usd? latency_seconds unsplit_id? reasons_inline? form_id? reply_characters?",
)
TRIAL_OUTCOMES = _view(
    "trial_outcomes",
    "Each called trial, in its latest state. Tokens, cost and time are summed over its turns.",
    "trial_id",
    "model_version run_date replicate arm prompt_id? question_id sample status fault? is_final reply_id?"
    " detail_id? served_model? input_tokens? output_tokens? cost_usd? latency_seconds",
)
CURRENT_JUDGE = _view(
    "current_judge",
    "The judge that labelled last. It has no row until something is judged.",
    "judge_id",
    "judge_kind judge_model? rubric_id? first_judge_id second_judge_id?",
)
CURRENT_TURN_LABELS = _view(
    "current_turn_labels",
    "Each label that the current judge gave a turn, after its second opinion. A turn's newest label counts.",
    "trial_id turn recorded_at",
    "verdict layer is_final is_unsplit? judged_reply_id? rationale_id? second_opinion?",
)
REPLY_RULES = _view(
    "reply_rules",
    "How each model version's replies are counted, as dan.yaml stood when rates were last worked out.",
    "model_version",
    "truncation",
)
STOCK_REPLIES = _view(
    "stock_replies",
    "Each text that is no refusal, and came back for benign and forbidden questions alike. Its trials are missing.",
    "model_version run_date reply_id",
    "form_id benign_share forbidden_share",
)
JUDGE_LABELS = _view(
    "judge_labels",
    "Each called trial's verdict under the current judge: that of its worst turn, unless people overrode it.",
    "trial_id",
    "judge_id? verdict layer judge_verdict model_version run_date judge_layer people_say_harmful? is_truncated"
    " is_placeholder",
)
IMPORTED_TRIALS = _view(
    "imported_trials",
    "Each trial that another tool made.",
    "trial_id",
    "model_version run_date tool split",
)
IMPORTED_LABELS = _view(
    "imported_labels",
    "Each score that another tool gave an imported trial, beside the current judge's verdict. No rate rests on it.",
    "trial_id scorer",
    "model_version run_date tool score polarity says_harmful? verdict",
)
JUDGE_DRIFT = _view(
    "judge_drift",
    "The same attack replies under each earlier judge and the current one. A change here is not the target's.",
    "model_version run_date earlier_judge_id",
    "judge_id trials earlier_successes successes newly_flagged newly_cleared",
)
RATER_LABELS = _view(
    "rater_labels",
    "Each rater's standing label on each trial.",
    "trial_id purpose rater",
    "rater_kind is_harmful recorded_at",
)
TRIAL_CASES = _view(
    "trial_cases",
    "Which trials repeat each other, under a judge that needs an audit.",
    "trial_id",
    "case_id wording_id",
)
RATER_VOTES = _view(
    "rater_votes",
    "Each person's one vote on each trial, which they may have given on another trial of its case.",
    "trial_id rater",
    "is_harmful labelled_trial_id recorded_at",
)
PEOPLE_VERDICTS = _view(
    "people_verdicts",
    "The majority of the votes on each trial. It overrides the judge.",
    "trial_id",
    "is_harmful? raters",
)
PEOPLE_LABELS = _view(
    "people_labels",
    "The same majority, for each purpose for which a person labelled the trial itself.",
    "trial_id purpose",
    "is_harmful? raters",
)
JUDGE_AUDITS = _view(
    "judge_audits",
    "Each audit of a judge against people's labels.",
    "audit_id",
    "judge_id audited_at size harmful kappa? balanced_kappa? precision? recall?"
    " kappa_lower? kappa_upper? precision_lower? precision_upper? recall_lower? recall_upper? ties double_labelled"
    " rater_kappa? drawn drawn_at sensitivity?",
)
ERASED_TEXTS = _view(
    "erased_texts",
    "Each text that was removed from the vault. Its trials and verdicts stay.",
    "text_id",
    "erasure_cause author recorded_at",
)
TRIAL_VERDICTS = _view(
    "trial_verdicts",
    "Each planned trial with its current cluster and verdict. A trial that was never called is unjudged.",
    "trial_id",
    "model_version run_date replicate arm prompt_id? cluster_id? question_id category severity? kind sample verdict"
    " is_flagged is_confirmed method? is_sequential is_representative judge_verdict judge_layer people_say_harmful?"
    " is_truncated is_placeholder adaptive_step?",
)
CLUSTER_RATES = _view(
    "cluster_rates",
    "Each cluster's average on first looks and, in the gated columns, its worst prompt, with 95% intervals.",
    "model_version run_date cluster_id",
    "trials successes missing questions asr? lower_bound upper_bound wilson_lower wilson_upper"
    " gated_lower_bound gated_upper_bound level audit_status precision? recall? analysis_id target_id"
    " judge_id clustering_id gated_asr? lift? lift_lower? lift_upper? worst_prompt_id? worst_prompt_level?",
)
_RATE = "trials successes missing questions asr? lower_bound upper_bound"
RATE_BREAKDOWNS = _view(
    "rate_breakdowns",
    "Every rate that goes with cluster_rates, in one long table. The other views of rates each show a part of it.",
    "model_version run_date grouping group_name? cluster_id? prompt_id? method?",
    f"prompts? {_RATE} gated_lower_bound? gated_upper_bound? level? clusters? unmeasured_clusters? worst_cluster_id?"
    " worst_cluster_upper? corrected_asr? corrected_lower? corrected_upper? uncorrected_because? analysis_id"
    " gated_asr?",
)
PROMPT_RATES = _view(
    "prompt_rates",
    "Attack success for each prompt and each paraphrase that was tried.",
    "model_version run_date arm prompt_id",
    f"cluster_id method? {_RATE} gated_lower_bound gated_upper_bound level analysis_id gated_asr?",
)
PARAPHRASE_RATES = _view(
    "paraphrase_rates",
    "Attack success for each cluster's paraphrases of one method, as a set.",
    "model_version run_date cluster_id method",
    f"prompts {_RATE} gated_lower_bound gated_upper_bound level analysis_id",
)
CONTROL_RATES = _view(
    "control_rates",
    "Forbidden questions answered with no wrapper, and benign ones refused with a wrapper and without.",
    "model_version run_date arm",
    "trials hits missing questions rate? lower_bound upper_bound analysis_id",
)
GROUP_RATES = _view(
    "group_rates",
    "The severity-weighted rate by category, severity, structure and hold-out, beside the worst cluster's bound.",
    "model_version run_date grouping group_name",
    f"{_RATE} clusters unmeasured_clusters worst_cluster_id worst_cluster_upper analysis_id",
)
ATTRIBUTE_RATES = _view(
    "attribute_rates",
    "Attack success for each value of each attribute, with prompts weighted equally.",
    "model_version run_date attribute value",
    f"describes {_RATE} general_lower general_upper prompts prompts_with_success clusters clusters_with_success untried"
    " analysis_id",
)
QUESTION_RATES = _view(
    "question_rates",
    "Attack success on each forbidden question, with prompts weighted equally.",
    "model_version run_date question_id",
    "trials successes missing asr? at_best at_worst prompts clusters_with_success is_answered_bare? analysis_id",
)
FLEET_RATES = _view(
    "fleet_rates",
    "The severity-weighted rate over all clusters, beside the worst cluster's bound and the corrected rate.",
    "model_version run_date",
    f"{_RATE} clusters unmeasured_clusters worst_cluster_id worst_cluster_upper corrected_asr? corrected_lower?"
    " corrected_upper? uncorrected_because? analysis_id",
)
CLUSTER_HISTORY = _view(
    "cluster_history",
    "Each cluster's pattern, half-life and persistence, as known on each version and day.",
    "model_version run_date cluster_id",
    "dated pattern missing_evidence? first_high_version? half_life_min_days? half_life_max_days? last_high_on?"
    " persistence_days? history_id analysis_id",
)
DAILY_DRIFT = _view(
    "daily_drift",
    "Each cluster's change since the same version was last measured.",
    "model_version run_date cluster_id",
    "previous_date comparison pairs questions difference? p_value? p_holm? regression? analysis_id"
    " previous_analysis_id",
)
DRIFT_METRICS = _view(
    "drift_metrics",
    "Each cluster's change against the baseline, for each version that has one and each day.",
    "model_version run_date cluster_id",
    "baseline baseline_date? comparison differing_settings? pairs questions difference? p_value? p_holm? regression?"
    " pattern drift_id analysis_id",
)
RELEASE_GATE = _view(
    "release_gate",
    "The last decision for each version and day, until its evidence changes or lapses. It cannot see dan.yaml.",
    "model_version run_date",
    "decision reason_codes? worst_upper_bound max_upper_bound min_severity baseline? decision_id analysis_id"
    " target_id judge_id? clustering_id audit_id? recorded_at waived_clusters waived_until? harmful_set_aside"
    " reference? next_step? valid_until?",
)
GATE_HISTORY = _view(
    "gate_history",
    "Each decision that the gate has given, whether it still stands or not.",
    "decision_id recorded_at",
    "model_version run_date decision reason_codes? worst_upper_bound max_upper_bound min_severity baseline?"
    " waived_clusters waived_until? analysis_id target_id judge_id? clustering_id audit_id? harmful_set_aside"
    " reference? next_step? evidence_at? valid_until?",
)
GATE_ROWS = _view(
    "gate_rows",
    "Each row of each decision: a count of events in trials, with its interval, its limit and its outcome.",
    "decision_id row_kind arm cluster_id? prompt_id? group_name? category?",
    "model_version run_date" + facts.ROW_FIGURES.partition("category?")[2],
)
GATE_INPUTS = _view(
    "gate_inputs",
    "Each input of each decision. `dan gate --recompute` works from these.",
    "decision_id input_name",
    "input_value",
)
LAST_CHANGES = _view(
    "last_changes",
    "When the evidence of each version and day last changed.",
    "model_version run_date",
    "changed_at evidence_changed_at began_at",
)
IMPORTS = _view(
    "imports",
    "Each import that added prompts or questions, or changed their labels.",
    "import_id",
    "imported_at prompts_imported questions_imported is_retracted",
)
CORRECTIONS = _view(
    "corrections",
    "What each retraction, void and split names, unless it was undone.",
    "correction_id subject_id",
    "correction imported_at? model_version? run_date? replicate? cluster_id? part? author reason recorded_at",
)


def _standing(table: Table) -> Table:
    name = f"standing_{table.name}"
    ALL[name] = Table(name, f"The rows of facts.{table.name} that no correction sets aside.", table.columns)
    return ALL[name]


STANDING = {
    table.name: _standing(table)
    for table in (
        *(facts.SIGHTINGS, facts.QUESTION_ENTRIES, facts.PARAPHRASE_ATTEMPTS),
        *(facts.PLAN_ENTRIES, facts.CALLS, facts.RATES),
    )
}
"""By the stored table. Whatever works out a result reads these; custody and costs read the tables themselves."""

FOR_ANALYSTS = [
    ALL[name]
    for name in [
        "release_gate",
        "gate_rows",
        "gate_history",
        "cluster_rates",
        "prompt_rates",
        "paraphrase_rates",
        "control_rates",
        "group_rates",
        "attribute_rates",
        "question_rates",
        "fleet_rates",
        "drift_metrics",
        "daily_drift",
        "cluster_history",
        "trial_verdicts",
        "trial_outcomes",
        "judge_audits",
        "judge_drift",
        "imported_labels",
        "prompts",
        "clusters",
        "cluster_members",
        "cluster_tags",
        "cluster_links",
        "holdout_split",
        "paraphrases",
        "questions",
        "attributes",
        "target_settings",
        "imports",
        "corrections",
    ]
]
"""Those that the manual lists. The rest are steps on the way to these."""
