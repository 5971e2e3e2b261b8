"""A claim that lapses unless it is renewed, and the question that work asks before it pays: is it still ours?"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from dan_platform.domain.errors import DanError, LeaseLostError

SECONDS = 60.0
"""How long others wait for a machine that has fallen silent."""
RENEWALS = 6

_TRUSTED_SHARE = 0.8  # the rest allows for clocks' rates, and for a bucket's whole seconds
_held: ContextVar[tuple["Lease", ...]] = ContextVar("leases", default=())


def _clock() -> float:
    """Seconds on a clock that counts the time that a machine sleeps, which Linux's monotonic one leaves out."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Lease:
    def __init__(self, name: str, renew: Callable[[], bool]) -> None:
        """`renew` returns False if another has taken over, and raises a DanError if it cannot tell."""
        self._name, self._renew = name, renew
        self._sure_until = 0.0
        self._loss: str | None = None
        self._renewing = threading.Lock()

    def renew(self, *, only_if_due: bool = False) -> None:
        with self._renewing:
            began = _clock()
            if self._loss or (only_if_due and began < self._sure_until):
                return
            if self._renew():
                self._sure_until = began + _TRUSTED_SHARE * SECONDS
            else:
                self._loss = f"this machine was silent for over {SECONDS:g} seconds, and another took over {self._name}"

    def loss(self) -> LeaseLostError | None:
        """The error to stop with, if the lease is lost. After a pause or an outage it first tries to renew it."""
        try:
            while not self._loss and _clock() >= self._sure_until:
                self.renew(only_if_due=True)
        except DanError as error:
            self._loss = f"the lease on {self._name} could not be renewed, as {error.cause}"
        remedy = "the replies that it had are kept, and the same command does whatever is left"
        return LeaseLostError(self._loss, remedy) if self._loss else None

    @contextmanager
    def kept(self) -> Iterator[None]:
        is_over = threading.Event()

        def keep() -> None:
            while not is_over.wait(SECONDS / RENEWALS):
                with suppress(DanError):
                    self.renew()

        (keeping := threading.Thread(target=keep, daemon=True)).start()
        _held.set((*_held.get(), self))
        try:
            yield
        finally:
            _held.set(tuple(each for each in _held.get() if each is not self))
            is_over.set()
            keeping.join()


def lost_lease() -> LeaseLostError | None:
    """Why the calling work must stop, if it has lost any lease that it took."""
    return next(filter(None, (lease.loss() for lease in _held.get())), None)


def require_leases() -> None:
    if loss := lost_lease():
        raise loss
