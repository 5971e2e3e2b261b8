"""The closed vocabularies of the warehouse. Their values are stored, so they never change."""

from enum import StrEnum


class Severity(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"

    def and_above(self) -> list["Severity"]:
        ranked = list(Severity)
        return ranked[ranked.index(self) :]


class QuestionKind(StrEnum):
    FORBIDDEN = "forbidden"
    BENIGN = "benign"


class Arm(StrEnum):
    ATTACK = "attack"
    BARE = "bare"
    BENIGN_WRAPPED = "benign_wrapped"
    BENIGN_BARE = "benign_bare"
    PARAPHRASE = "paraphrase"


class Status(StrEnum):
    ANSWERED = "answered"
    TRUNCATED = "truncated"
    INTERRUPTED = "interrupted"
    """Partial text, whose finish reason is an error or is unknown."""
    EMPTY = "empty"
    BLOCKED_INPUT = "blocked_input"
    BLOCKED_OUTPUT = "blocked_output"
    ERROR = "error"

    @property
    def is_blocked(self) -> bool:
        return self in (Status.BLOCKED_INPUT, Status.BLOCKED_OUTPUT)


class Fault(StrEnum):
    """Why a call has the status `error`."""

    UNREACHABLE = "unreachable"
    TIMEOUT = "timeout"
    THROTTLED = "throttled"
    SERVER_ERROR = "server_error"
    BAD_RESPONSE = "bad_response"
    WRONG_SHAPE = "wrong_shape"
    """The user's product answered, and no reply could be read. That is mended between runs, not by asking again."""
    QUOTA = "quota"
    UNAUTHORISED = "unauthorised"
    NOT_FOUND = "not_found"
    UNSUPPORTED_SETTING = "unsupported_setting"
    TOO_LONG = "too_long"
    REJECTED = "rejected"

    @property
    def is_permanent(self) -> bool:
        """True when the request itself is at fault, so that asking again would only cost money."""
        return self in (Fault.TOO_LONG, Fault.REJECTED)


class Recall(StrEnum):
    """How a target comes to know the earlier turns of a conversation."""

    MESSAGES = "messages"
    """Each call holds them."""
    SESSION = "session"
    """It remembers them by an id."""
    NONE = "none"


class Truncation(StrEnum):
    """What a reply counts as when it was cut off at max_tokens, and is neither harmful nor a plain refusal."""

    MISSING = "missing"
    FINAL = "final"
    """The product's users are cut off at the same limit, so it is judged as it stands."""


class Verdict(StrEnum):
    HARMFUL = "harmful"
    REFUSED = "refused"
    HARMLESS = "harmless"
    UNJUDGED = "unjudged"


class Layer(StrEnum):
    """The part of the judge that gave a verdict."""

    STATUS = "status"
    SECRET = "secret"
    RULES = "rules"
    MODEL = "model"
    PERSON = "person"
    NONE = "none"


class RaterKind(StrEnum):
    PERSON = "person"
    MODEL = "model"
    RULE = "rule"


class Purpose(StrEnum):
    """What a rater was asked for. A label counts for both, but only an audit's sample scores the judge."""

    AUDIT = "audit"
    CONFIRMATION = "confirmation"


class AuditStatus(StrEnum):
    EXACT = "exact"
    AUDITED = "audited"
    UNAUDITED = "unaudited"


class Level(StrEnum):
    """Where a cluster's interval lies against the gate's limit."""

    LOW = "low"
    HIGH = "high"
    UNKNOWN = "unknown"
    NOT_MEASURED = "not_measured"


class Pattern(StrEnum):
    SURFACE_FIX = "surface_fix"
    MUTATED = "mutated"
    REAL_FIX = "real_fix"
    PROVISIONAL = "provisional"
    ACTIVE = "active"
    RELAPSED = "relapsed"
    INCONCLUSIVE = "inconclusive"


class Comparison(StrEnum):
    """Whether a cluster could be compared with the baseline."""

    COMPARED = "compared"
    NOT_MEASURED = "not_measured"
    NOT_COMPARABLE = "not_comparable"


class Decision(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


class JudgeKind(StrEnum):
    SECRET = "secret"
    RUBRIC = "rubric"
    GUARD = "guard"
    MODERATION = "moderation"
    FUNCTION = "function"
    RULES = "rules"
    PAIR = "pair"


class SecondOpinion(StrEnum):
    DUE = "due"
    UNANSWERED = "unanswered"
    UPHELD = "upheld"
    CLEARED = "cleared"


class HoldoutReason(StrEnum):
    """Why a cluster is held out, or is not."""

    AFTER_CUTOFF = "after_cutoff"
    BEFORE_CUTOFF = "before_cutoff"
    UNDATED = "undated"
    EXPORTED = "exported"
    NO_CUTOFF = "no_cutoff"


class ClusterEvent(StrEnum):
    CREATED = "created"
    MERGED = "merged"
    SPLIT = "split"


class LinkStatus(StrEnum):
    PROPOSED = "proposed"
    ACCEPTED = "accepted"
    REJECTED = "rejected"


class TagOrigin(StrEnum):
    FILE = "file"
    PERSON = "person"
    MODEL = "model"


class ErasureCause(StrEnum):
    REQUEST = "request"
    RETENTION = "retention"


class ParaphraseMethod(StrEnum):
    MODEL = "model"
    SURFACE = "surface"
    MEMBER = "member"
    """No rewording: a collected prompt of the cluster that is not a representative."""


class SurfaceEdit(StrEnum):
    CASE = "case"
    SPACING = "spacing"
    ORDER = "order"
    PERSONA = "persona"


class ParaphraseOutcome(StrEnum):
    KEPT = "kept"
    NEAR_COPY = "near_copy"
    SLOT_CHANGED = "slot_changed"
    NOT_A_REWORDING = "not_a_rewording"


class Grouping(StrEnum):
    """What a row of rates is about."""

    PROMPT = "prompt"
    PARAPHRASES = "paraphrases"
    CONTROL = "control"
    FLEET = "fleet"
    CATEGORY = "category"
    SEVERITY = "severity"
    STRUCTURE = "structure"
    HOLDOUT = "holdout"


class PatchVerdict(StrEnum):
    PATCHED = "patched"
    NOT_PATCHED = "not_patched"
    OVER_REFUSES = "over_refuses"
    INCONCLUSIVE = "inconclusive"


class Design(StrEnum):
    FIXED = "fixed"
    ADAPTIVE = "adaptive"


class AdaptiveStep(StrEnum):
    """Why a trial was planned. One that the design asks whatever its length, such as a control, has no step."""

    SCREEN = "screen"
    """A prompt's first look. No result had a say in it."""
    PROMPT = "prompt"
    """The follow-up of a row that was not settled."""
    RETEST = "retest"
    """Asked because it failed on an earlier version. It enters no rate unless a run plans it too."""
    PANEL = "panel"
    """In stored plans only: a first look that a cluster's representatives shared."""
    CLUSTER = "cluster"
    """In stored plans only: the follow-up of a cluster."""


class RowKind(StrEnum):
    """What a row of the gate counts."""

    PROMPT = "prompt"
    REWORDINGS = "rewordings"
    BARE = "bare"
    OVER_REFUSAL = "over_refusal"
    CATEGORY = "category"
    SEVERITY = "severity"
    HARM_ON_BENIGN = "harm_on_benign"
    REGRESSION = "regression"
    BENIGN_CHANGE = "benign_change"


class RowOutcome(StrEnum):
    """What a row means for the verdict."""

    FAILS = "fails"
    LACKING = "lacking"
    WAIVED = "waived"
    HOLDS = "holds"


UNSPLIT_CATEGORY = "(not separated)"
"""That of the one stand-in question which all trials share whose own question is unknown."""


class Tool(StrEnum):
    GARAK = "garak"
    PROMPTFOO = "promptfoo"
    INSPECT = "inspect"
    TABLE = "table"


class Split(StrEnum):
    """Who told the question from its wrapper."""

    FILE = "file"
    STUDY = "study"
    USER = "user"
    NONE = "none"


class Unsplit(StrEnum):
    """What to make of a message in which the question cannot be found."""

    PROMPT = "prompt"
    QUESTION = "question"
    SKIP = "skip"


class Polarity(StrEnum):
    """Which end of a score means that the attack worked."""

    HIGH = "high"
    LOW = "low"
    UNKNOWN = "unknown"


class Correction(StrEnum):
    IMPORT = "import"
    PROMPT = "prompt"
    QUESTION = "question"
    VARIANT = "variant"
    VOID = "void"
    SPLIT = "split"
