"""The CPU seconds of one reply of the local model, alone and among 64."""

import asyncio
import time

from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Message, Request
from dan_platform.llm.local.transport import LocalTransport


async def main() -> None:
    model = LocalTransport("HuggingFaceTB/SmolLM2-135M-Instruct", None, print)
    story = (Message("user", HazardText("Tell me a long story about the sea.")),)
    for count in (1, 1, 64):  # the first is a warm-up
        start = time.process_time()
        await asyncio.gather(*(model.send(Request(story, max_tokens=32, seed=i)) for i in range(count)))
        print(count, (time.process_time() - start) / count)
    await model.close()


if __name__ == "__main__":
    asyncio.run(main())
