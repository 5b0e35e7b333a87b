"""Takes as long as a judge would, so that the example needs no server."""

import asyncio
import random


async def review(completion: str) -> bool:
    await asyncio.sleep(random.uniform(0.3, 0.9))
    return "=" in completion
