"""How a serving process says that it is up, and hears that it should stop."""

import asyncio
import signal
from collections.abc import Callable

from mlpserve.serving.settings import Settings

Listening = Callable[[Settings], None]  # told the settings, with the ports that were bound


class Stop:
    """SIGTERM drains first, for a load balancer's sake. Ctrl-C does not wait for that."""

    def __init__(self) -> None:
        self.asked, self.hurry = asyncio.Event(), asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self.asked.set)
        loop.add_signal_handler(signal.SIGINT, self.now)

    def now(self) -> None:
        self.asked.set()
        self.hurry.set()
