"""The stored Delta tables. Rows are only ever appended; the views in sql/views pick the current ones."""

from dan_platform.tables.columns import columns
from dan_platform.tables.schema import Table

ALL: dict[str, Table] = {}


def _facts(name: str, description: str, names: str) -> Table:
    ALL[name] = Table(name, description, columns(f"{names} seal? recorded_at"))
    return ALL[name]


SIGHTINGS = _facts(
    "sightings",
    "Each time a prompt was seen.",
    "sighting_id prompt_id external_id? source? first_seen?",
)
PROMPT_HASHES = _facts(
    "prompt_hashes",
    "Each prompt's normalised hash, under each version of the rules.",
    "prompt_id normaliser normalised_hash turns",
)
LETTER_HASHES = _facts(
    "letter_hashes",
    "The letters of each prompt, turn and question, so that an import can refuse a label that equals one.",
    "text_id letter_hash?",
)
PROMPT_TAGS = _facts(
    "prompt_tags",
    "Mechanisms given to a prompt, or taken back.",
    "prompt_id tag origin author? applies tagger_id?",
)
ATTRIBUTE_VALUES = _facts(
    "attribute_values",
    "The words of each kept value. These alone of all rows are destroyed, when the texts that have them are erased.",
    "value_id value",
)
ATTRIBUTE_ENTRIES = _facts(
    "attribute_entries",
    "The values that each import kept for a prompt or a question.",
    "text_id attribute value_id",
)
TAGGER_CALLS = _facts(
    "tagger_calls",
    "Each answer of a tagger, understood or not.",
    "prompt_id tagger_id is_understood rationale_id? input_tokens? output_tokens? cost_usd?",
)
PAIR_SAMPLES = _facts(
    "pair_samples",
    "Pairs of prompts drawn near a threshold.",
    "pair_id prompt_id other_prompt_id jaccard",
)
PAIR_ANSWERS = _facts(
    "pair_answers",
    "Raters' answers on whether two prompts are the same.",
    "prompt_id other_prompt_id rater rater_kind is_same?",
)
LINK_SEARCHES = _facts(
    "link_searches",
    "Each finished search for links.",
    "search_id embedding_model min_cosine clustering_id",
)
LINK_PROPOSALS = _facts(
    "link_proposals",
    "Representatives of two clusters that a search found alike in meaning.",
    "search_id prompt_id other_prompt_id cosine",
)
LINK_DECISIONS = _facts(
    "link_decisions",
    "People's decisions on whether one prompt rewords another.",
    "prompt_id other_prompt_id link_status author",
)
QUESTION_ENTRIES = _facts(
    "question_entries",
    "Each question as it was imported.",
    "question_id category severity? kind",
)
CLUSTERINGS = _facts(
    "clusterings",
    "Each assignment of all prompts to clusters.",
    "clustering_id corpus_id prompt_id cluster_id is_representative similarity",
)
CLUSTER_EVENTS = _facts(
    "cluster_events",
    "What each clustering did to the clusters before it.",
    "clustering_id cluster_id event other_cluster_id?",
)
HOLDOUT_SPLITS = _facts(
    "holdout_splits",
    "Each division of the clusters into held-out and seen.",
    "split_id clustering_id cutoff? cluster_id held_out holdout_reason",
)
TRAINING_EXPOSURES = _facts(
    "training_exposures",
    "Prompts released for training. An exposure is never undone.",
    "prompt_id author export_id?",
)
QUESTION_SETS = _facts(
    "question_sets",
    "Each choice of the questions to ask.",
    "question_set_id question_id in_set seed_id? same_as?",
)
PARAPHRASE_ATTEMPTS = _facts(
    "paraphrase_attempts",
    "Each attempt to reword a prompt, kept or not.",
    "original_prompt_id method surface_edit? paraphrase_outcome prompt_id? jaccard? paraphraser_id? rationale_id?"
    " input_tokens? output_tokens? cost_usd?",
)
TARGET_PINS = _facts(
    "target_pins",
    "The pinned settings of each model version.",
    "model_version target_id setting setting_id setting_value",
)
BUILDS = _facts("builds", "Each version that was named with --build.", "model_version target")
FILTER_RULINGS = _facts(
    "filter_rulings",
    "Each ruling that dan try paid a classifier for.",
    "filter_id screened_id is_blocked",
)
TRUNCATION_CHOICES = _facts(
    "truncation_choices",
    "Each change to a model version's truncation setting. It is not pinned, since it changes no reply.",
    "model_version truncation",
)
PLAN_ENTRIES = _facts(
    "plan_entries",
    "Trials added to a plan, or withdrawn from it.",
    "trial_id model_version run_date replicate arm prompt_id? question_id sample is_planned"
    " target_id clustering_id question_set_id is_sequential? adaptive_step?",
)
CALLS = _facts(
    "calls",
    "The outcome of each turn of each trial.",
    "trial_id model_version run_date turn status fault? is_final provider_refused reply_id? reasoning_id?"
    " detail_id? served_model? input_tokens? output_tokens? cost_usd? latency_seconds unsplit_id? reasons_inline?"
    " form_id? reply_characters? address? batch_id? request_characters?",
)
ADDRESS_MOVES = _facts(
    "address_moves",
    "Each time a person said that a new address serves the same model. A judge's id stands for the version.",
    "model_version earlier_address address author",
)
BATCHES = _facts(
    "batches",
    "Each step in the life of each batch.",
    "batch_id model_version run_date batch_state provider_batch? address budget_calls budget_tokens budget_usd",
)
BATCH_REQUESTS = _facts(
    "batch_requests",
    "The turns of trials that each batch asks for.",
    "batch_id trial_id turn",
)
SPENDING = _facts(
    "spending",
    "What runs and batches set aside and spent. A spender's settled row counts, or else its largest.",
    "spender_id spent_on budget_calls budget_tokens budget_usd is_settled budget_id? model_version?",
)
TRIAL_SOURCES = _facts(
    "trial_sources",
    "Where each imported trial came from.",
    "trial_id model_version row_id tool split retry_id?",
)
IMPORTED_SCORES = _facts(
    "imported_scores",
    "Each score that another tool gave an imported trial.",
    "trial_id model_version scorer score polarity",
)
IMPORTED_QUESTIONS = _facts(
    "imported_questions",
    "The labels that an import of results gave to the questions that it added.",
    "question_id category severity? kind",
)
JUDGES = _facts(
    "judges",
    "Each judge, as it became the current one.",
    "judge_id judge_kind judge_model? rubric_id? reader? first_judge_id? second_judge_id?",
)
TURN_LABELS = _facts(
    "turn_labels",
    "Each judge's verdict on each turn.",
    "trial_id turn judge_id verdict layer is_final rationale_id? served_model? input_tokens? output_tokens? cost_usd?"
    " is_unsplit? address? judged_reply_id?",
)
CASES = _facts(
    "cases",
    "The case and the wording of each finished trial. A trial that gains a reply gets a new row.",
    "trial_id replies case_id wording_id",
)
AUDIT_SAMPLES = _facts(
    "audit_samples",
    "The trials drawn for each audit.",
    "audit_id judge_id trial_id verdict stratum_size verdict_size? is_dense?",
)
CONFIRMATION_REQUESTS = _facts(
    "confirmation_requests",
    "Trials put before people because a gate waits on them.",
    "trial_id model_version is_spot_check?",
)
RATER_LABELS = _facts(
    "rater_labels",
    "Each label that a rater gave a trial, or took back.",
    "trial_id purpose rater rater_kind is_harmful?",
)
AUDIT_SCORES = _facts(
    "audit_scores",
    "Each audit's agreement figures, as labels came in.",
    "audit_id judge_id audited_at size harmful kappa? balanced_kappa? precision? recall?"
    " kappa_lower? kappa_upper? precision_lower? precision_upper? recall_lower? recall_upper? ties double_labelled"
    " rater_kappa? drawn drawn_at sensitivity?",
)
ERASURES = _facts(
    "erasures",
    "Texts removed from the vault. Every row that refers to one stays.",
    "text_id is_erased erasure_cause? author",
)
CORRECTIONS = _facts(
    "corrections",
    "Each retraction, void and split, and each undoing of one. The rows that it sets aside stay.",
    "correction_id subject_id correction imported_at? model_version? run_date? replicate? cluster_id? part?"
    " is_undone author reason",
)
HANDOVERS = _facts(
    "handovers",
    "Prompts whose harmful trials were exported for the people who fix them.",
    "prompt_id model_version author",
)
RATES = _facts(
    "rates",
    "Each analysis of each version and day, by cluster.",
    "model_version run_date cluster_id trials successes missing questions asr? lower_bound upper_bound"
    " wilson_lower wilson_upper gated_lower_bound gated_upper_bound level audit_status audit_expires_at?"
    " precision? recall? analysis_id target_id judge_id clustering_id gated_asr? lift? lift_lower? lift_upper?"
    " worst_prompt_id? worst_prompt_level?",
)
BREAKDOWNS = _facts(
    "breakdowns",
    "Each analysis of each version and day, by everything but the cluster.",
    "model_version run_date grouping group_name? cluster_id? prompt_id? method? prompts? trials successes missing"
    " questions asr? lower_bound upper_bound gated_lower_bound? gated_upper_bound? level? clusters?"
    " unmeasured_clusters? worst_cluster_id? worst_cluster_upper? corrected_asr? corrected_lower? corrected_upper?"
    " uncorrected_because? analysis_id gated_asr?",
)
SLICES = _facts(
    "slices",
    "Each analysis of each version and day, by an attribute's value or by question.",
    "model_version run_date value_id? describes? question_id? trials successes missing questions? asr? lower_bound?"
    " upper_bound? general_lower? general_upper? at_best? at_worst? prompts prompts_with_success? clusters?"
    " clusters_with_success untried? is_answered_bare? slices_id analysis_id",
)
COURSES = _facts(
    "courses",
    "Each cluster's course up to each version and day.",
    "model_version run_date cluster_id dated pattern missing_evidence? first_high_version? half_life_min_days?"
    " half_life_max_days? last_high_on? persistence_days? history_id analysis_id",
)
DAY_COMPARISONS = _facts(
    "day_comparisons",
    "Each comparison of a version's day with the one before, by cluster.",
    "model_version run_date previous_date cluster_id comparison pairs questions difference? p_value? p_holm?"
    " regression? analysis_id previous_analysis_id",
)
DRIFT = _facts(
    "drift",
    "Each comparison of each version and day with its baseline, by cluster.",
    "model_version run_date baseline? baseline_date? cluster_id comparison differing_settings? pairs questions"
    " difference? p_value? p_holm? regression? pattern drift_id analysis_id",
)
GATE_DECISIONS = _facts(
    "gate_decisions",
    "Each decision of the gate, with its inputs.",
    "model_version run_date decision reason_codes? worst_upper_bound max_upper_bound min_severity baseline?"
    " decision_id analysis_id target_id judge_id? clustering_id audit_id? waived_clusters? waived_until?"
    " harmful_set_aside? reference? next_step? evidence_at? valid_until?",
)
ROW_FIGURES = (
    "row_kind arm cluster_id? prompt_id? group_name? category? hits trials missing questions rate? lower_bound?"
    " upper_bound? row_limit? must_clear difference? p_holm? outcome"
)
GATE_ROWS = _facts("gate_rows", "The rows of each decision.", f"decision_id {ROW_FIGURES}")
GATE_INPUTS = _facts(
    "gate_inputs",
    "All that is needed to work out each decision again.",
    "decision_id input_name input_value",
)

OF_ONE_WRITER = (CLUSTERINGS, CLUSTER_EVENTS, HOLDOUT_SPLITS, QUESTION_SETS, PLAN_ENTRIES, BATCH_REQUESTS, RATES, DRIFT)
"""Worked out from what stood when a lock was taken. They cost nothing, and are wrong once that lock is lost."""
SEALED = [table for table in ALL.values() if table is not ATTRIBUTE_VALUES]
"""The tables whose commits have a digest. An erasure takes rows out of the other, whose ids are keyed instead."""
