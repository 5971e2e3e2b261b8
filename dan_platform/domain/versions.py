"""Versions of the formats and methods that stored data depends on.

Raise a method's version whenever its output can change: it is hashed into ids, so the old results are
kept and new ones are derived beside them.
"""

STUDY_FORMAT = 1
PLACED_STUDY_FORMAT = 2
"""A study with a part outside its folder. A release that reads only format 1 would take it for an empty one."""
CORRECTED_STUDY_FORMAT = 3
"""A study with a correction. A release that reads only formats 1 and 2 would count the trials that it sets aside."""
RETESTED_STUDY_FORMAT = 4
"""A study with a retest. A release that reads only earlier formats would count its trials in the rates."""
NEWEST_STUDY_FORMAT = RETESTED_STUDY_FORMAT
NORMALISER = 1
CLUSTERING = 1
QUESTION_SET = 2
REFUSAL_RULES = 1
RUBRIC_PROTOCOL = 1
REPLY_READER = 1
"""The free layers but for the refusal rules. It is no part of judge_id: raising it voids no audit."""
SECRET_READER = REPLY_READER + 1
"""The same, with the disguises of a secret word."""
ANALYSIS = 8
LOCAL_RUNTIME = "onnxruntime-int8-block32"
