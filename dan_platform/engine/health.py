"""Tells a few failing requests from a failing endpoint, and says when to give the endpoint up."""

import time
from typing import NamedTuple

from dan_platform.config.endpoints import Endpoint, Target
from dan_platform.domain.enums import Fault, Recall
from dan_platform.domain.errors import DanError, InputError, StoppedError
from dan_platform.engine.stopping import RESUME
from dan_platform.llm.calls import Outcome
from dan_platform.llm.failures import LONGEST_WAIT_SECONDS, is_forbidden

REJECTIONS_IN_A_STREAK = 20
_FAILURES_IN_AN_OUTAGE = 8
_FORBIDDEN_WITH_A_BAD_KEY = 3
_EXCUSED_WAITS = 4


class Diagnosis(NamedTuple):
    error: type[DanError]
    cause: str
    remedy: str


def fatal_faults(endpoint: Endpoint) -> dict[Fault, Diagnosis]:
    """The faults that stop a run at once, and `unreachable`, in the words of this endpoint's settings."""
    address = "api_base" if endpoint.address == endpoint.api_base else "its url"
    found = "model and api_base" if address == "api_base" else address
    if isinstance(endpoint, Target) and endpoint.recall is Recall.SESSION:
        found += ", and http.session if the server takes only the ids that it has issued"
    keys = (
        "oauth and the client"
        if endpoint.oauth
        else "headers_env and the values"
        if endpoint.headers_env
        else "api_key_env and the key"
    )
    return {
        Fault.UNAUTHORISED: Diagnosis(
            InputError, f"refused {'a new token' if endpoint.oauth else 'the API key'}", f"check {keys} that it names"
        ),
        Fault.NOT_FOUND: Diagnosis(InputError, "has no such model or address, or redirects", f"check {found}"),
        Fault.QUOTA: Diagnosis(StoppedError, "is out of quota", f"top up the account, {RESUME}"),
        Fault.UNREACHABLE: Diagnosis(
            StoppedError, "cannot be reached", f"check {address} and that the server is up, {RESUME}"
        ),
    }


def mistake_in(outcome: Outcome) -> Diagnosis | None:
    """What the user must mend before any call can succeed, if the outcome itself says."""
    if outcome.remedy:
        return Diagnosis(InputError, str(outcome.explanation), outcome.remedy)
    if outcome.fault is not Fault.UNSUPPORTED_SETTING:
        return None
    remedy = "change or remove that in dan.yaml"
    if outcome.refused_setting == "max_tokens":
        remedy = "give the limit as params: {max_completion_tokens: N} if it is a reasoning model, or change it"
    return Diagnosis(InputError, f"does not take the pinned {outcome.refused_setting or 'sampling settings'}", remedy)


class Health:
    def __init__(self, patience: float, *, has_answered: bool, endpoint: Endpoint | None = None) -> None:
        self._fatal = fatal_faults(endpoint or Endpoint())
        self.has_answered_now = False
        """In this run. Only then is an outage worth waiting out."""
        self.answers = 0
        """Signs of life: replies, blocks and rejections."""
        self.has_met_wrong_shape = False
        self._patience = patience
        self._has_ever_answered = has_answered
        self._failures = self._rejections = self._waits = self._wrong_shapes = 0
        self._failing_since: float | None = None
        self._excused_until = 0.0

    def record(self, outcome: Outcome, *, is_fresh: bool) -> None:
        """Notes an outcome. Only fresh requests count as failures, or a few that always fail would seem an outage."""
        if outcome.is_passing_fault:
            self._failures += is_fresh
            self._failing_since = (self._failing_since or time.monotonic()) + self._excuse(outcome.retry_after or 0)
            return
        self._failures, self._waits, self._excused_until, self._failing_since = 0, 0, 0.0, None
        self.answers += 1
        if outcome.fault is Fault.WRONG_SHAPE:
            self.has_met_wrong_shape = True
            self._wrong_shapes += is_fresh
        elif outcome.fault:
            self._rejections += outcome.fault is Fault.REJECTED or not self._has_ever_answered
        else:
            self._rejections = 0
            if not outcome.is_bare_flag:
                self._wrong_shapes = 0
            self.has_answered_now = self._has_ever_answered = True

    def _excuse(self, wait: float) -> float:
        """The seconds of a requested wait that cost no patience. Waits that overlap are one."""
        now = time.monotonic()
        self._waits += wait > 0 and now >= self._excused_until
        if self._waits > _EXCUSED_WAITS:
            return 0
        start = max(now, self._excused_until)
        self._excused_until = max(start, now + wait)
        return self._excused_until - start

    @property
    def has_begun_to_reject(self) -> bool:
        return self._has_ever_answered and self._rejections >= REJECTIONS_IN_A_STREAK

    @property
    def is_out_of_patience(self) -> bool:
        return self._failing_since is not None and time.monotonic() - self._failing_since > self._patience

    def is_down(self, outcome: Outcome, *, has_failed: bool, is_tail: bool) -> bool:
        """Whether this failure says more about the endpoint than about the request."""
        if self._failing_since is None or not outcome.is_passing_fault:
            return False
        if outcome.fault is Fault.UNREACHABLE:
            return True
        if has_failed:
            return False
        if is_tail and self._has_ever_answered:  # requests that always fail gather there, with no answers between
            return self._failures > max(_FAILURES_IN_AN_OUTAGE, self.answers)
        return outcome.fault is Fault.THROTTLED or self._failures >= _FAILURES_IN_AN_OUTAGE

    def diagnose(
        self, outcome: Outcome, *, is_down: bool, is_out_of_retries: bool, is_oldest: bool
    ) -> Diagnosis | None:
        """The reason to stop the run, if this failure gives one."""
        fault = outcome.fault
        if mistake := mistake_in(outcome):
            return mistake
        if fault in self._fatal and fault is not Fault.UNREACHABLE:
            return self._fatal[fault]
        if outcome.is_passing_fault and (outcome.retry_after or 0) > LONGEST_WAIT_SECONDS:
            return Diagnosis(StoppedError, f"asks for a wait of {outcome.retry_after:,.0f} s", f"wait, {RESUME}")
        if not is_oldest:
            return None
        is_given_up = is_down and (self.is_out_of_patience or (is_out_of_retries and not self.has_answered_now))
        if not (is_given_up or (fault is Fault.WRONG_SHAPE and self._wrong_shapes >= REJECTIONS_IN_A_STREAK)):
            return self._diagnose_streak(outcome)
        if fault is Fault.UNREACHABLE and not outcome.explanation:
            return self._fatal[fault]
        if outcome.explanation:
            return Diagnosis(StoppedError, f"keeps failing: {outcome.explanation}", f"mend that, {RESUME}")
        return Diagnosis(StoppedError, f"keeps failing with {fault}", f"let it recover, {RESUME}")

    def _diagnose_streak(self, outcome: Outcome) -> Diagnosis | None:
        if not self._has_ever_answered and self._rejections >= _FORBIDDEN_WITH_A_BAD_KEY and is_forbidden(outcome):
            return self._fatal[Fault.UNAUTHORISED]
        if self._rejections < REJECTIONS_IN_A_STREAK:
            return None
        if not self._has_ever_answered:
            return Diagnosis(InputError, "rejects every request", "check its settings in dan.yaml")
        return Diagnosis(StoppedError, "has begun to reject every request", f"check the account and its key, {RESUME}")
