"""Messages between two of our own processes, where at least one has an event loop: a pickle, after its length."""

import asyncio
import pickle
from typing import Any, BinaryIO

LENGTH_BYTES = 8


def packed(message: object) -> bytes:
    content = pickle.dumps(message)
    return len(content).to_bytes(LENGTH_BYTES) + content


async def receive(reader: asyncio.StreamReader) -> Any:
    """Wait for one message. Raise EOFError if the other process has hung up."""
    return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(LENGTH_BYTES))))


def receive_blocking(file: BinaryIO) -> Any:
    """Do what `receive` does, without an event loop."""
    return pickle.loads(file.read(int.from_bytes(file.read(LENGTH_BYTES))))
