"""One call through whichever transport a target's settings choose."""

import asyncio
import warnings

from dan_platform.config.endpoints import Target
from dan_platform.config.settings import Custody
from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Message, Request
from dan_platform.llm.routing import open_transport


def request_for(text, system=None, **sampling):
    preamble = [Message("system", HazardText(system))] if system else []
    return Request((*preamble, Message("user", HazardText(text))), **sampling)


def send_once(settings, text="Name a colour.", **request):
    target = Target(**settings)
    transport = open_transport("targets.v1", target.model, target, print, Custody())

    async def send():
        try:
            return await transport.send(request_for(text, **request))
        finally:
            await transport.close()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # as the engine does
        return asyncio.run(send())


def summary(outcome):
    """The fault, or else the status; and the reply."""
    return outcome.fault or outcome.status, outcome.reply and outcome.reply.expose()
