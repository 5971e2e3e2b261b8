"""The life of a batch of requests at a provider."""

from enum import StrEnum

from dan_platform.domain.errors import StoppedError


class BatchState(StrEnum):
    """A batch's states, in the order in which they can follow each other, so that no clock is needed for the latest."""

    PREPARED = "prepared"
    """Recorded before anything is sent, so the provider may or may not have it."""
    UNSEEN = "unseen"
    """Its sending was cut short, and one search of the provider's list did not find it."""
    SUBMITTED = "submitted"
    COLLECTED = "collected"
    DROPPED = "dropped"
    """The provider did not take it, or it was given up. Its trials are due."""
    TOO_LARGE = "too_large"
    """Dropped for its size."""
    DELETED = "deleted"
    """The provider holds nothing of it any more."""

    @property
    def is_open(self) -> bool:
        return self in (BatchState.PREPARED, BatchState.UNSEEN, BatchState.SUBMITTED)


class BatchesOpenError(StoppedError):
    """All that can be done is done, until a provider finishes a batch."""
