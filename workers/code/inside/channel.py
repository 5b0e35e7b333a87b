"""Messages between processes: JSON after its length, since the sender may be hostile."""

import json
import os
from typing import Any

HEADER_BYTES = 4
LONGEST_MESSAGE = 2**26

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def framed(message: Any) -> bytes:
    body = _encode(message).encode()
    return len(body).to_bytes(HEADER_BYTES, "big") + body


class MessageChannel:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def send(self, message: Any) -> None:
        rest = memoryview(framed(message))
        while rest:
            rest = rest[os.write(self.descriptor, rest) :]

    def receive(self, most: int = 2**32) -> Any:
        size = int.from_bytes(self._read(HEADER_BYTES), "big")
        if size > most:
            raise ValueError("the message is too long")
        return json.loads(self._read(size).decode())

    def _read(self, size: int) -> bytes:
        pieces = []
        while size:
            if not (piece := os.read(self.descriptor, min(size, 2**18))):
                raise EOFError
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)
