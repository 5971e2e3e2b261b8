"""A small model that runs in this process."""

from dan_platform.config.endpoints import LOCAL_PREFIX, Price
from dan_platform.llm.access import Access
from dan_platform.llm.calls import Transport
from dan_platform.llm.routes.base import Route


class LocalRoute(Route):
    is_remote = False

    def is_chosen(self) -> bool:
        return self.model.startswith(LOCAL_PREFIX)

    def open(self, access: Access) -> Transport:
        from dan_platform.llm.local.transport import LocalTransport

        return LocalTransport(self.model.removeprefix(LOCAL_PREFIX), self.endpoint.revision, access.note)

    def price(self) -> Price:
        return Price(input=0, output=0)
