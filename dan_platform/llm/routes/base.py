"""What a way of reaching a model says of itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from dan_platform.config.endpoints import Endpoint, Price
from dan_platform.llm.access import Access
from dan_platform.llm.calls import Transport


@dataclass(frozen=True)
class Route(ABC):
    model: str
    endpoint: Endpoint

    is_remote: ClassVar[bool] = True
    """Text leaves the process, so the address is held against vault.allowed_endpoints."""

    @abstractmethod
    def is_chosen(self) -> bool: ...

    @abstractmethod
    def open(self, access: Access) -> Transport:
        """The route's transport. Import a slow library in here, since most runs need only one route."""

    def address(self) -> str | None:
        return self.endpoint.address

    def key_owner(self) -> str | None:
        """The provider whose usual variable holds the key, if the settings name none."""
        return None

    def price(self) -> Price | None:
        """The price, or None if it is unknown. A user's own server need not charge what its model's maker does."""
        return self.endpoint.price
