"""What a worker's client connections share."""

from typing import Protocol

from phasegate_proxy.deadlines import Expiring, Watch
from phasegate_proxy.gateway import Gateway
from phasegate_proxy.overload import Overload
from phasegate_proxy.settings import ClientLimits


class Client(Expiring, Protocol):
    def drain(self) -> None:
        """Finish the requests in flight, then close."""

    def drop(self) -> None: ...


class Clients(Watch[Client]):
    def __init__(self, gateway: Gateway, limits: ClientLimits) -> None:
        super().__init__()
        self.gateway = gateway
        self.limits = limits
        self.overload = Overload()
        self.keeps_alive = True
        self.is_draining = False
        self.turned_away = 0

    def drain(self) -> None:
        self.keeps_alive, self.is_draining = False, True
        for client in list(self):
            client.drain()
