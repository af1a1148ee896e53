"""Randomness in bulk: AES-256 in counter mode, under a key from the operating system or a seed."""

import math
import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

KEY_BYTES = 32
BLOCK_BYTES = 16
_ZEROS = memoryview(bytes(2**16))  # few enough to stay in the cache


class Stream:
    """A stream of pseudorandom bytes, under `key` or else under a fresh random key.

    The stream is as secret as its key. A key must be used for one stream only.
    """

    def __init__(self, key: bytes | None = None) -> None:
        cipher = algorithms.AES256(secrets.token_bytes(KEY_BYTES) if key is None else key)
        self._cipher = Cipher(cipher, modes.CTR(bytes(16))).encryptor()

    def hide(self, data: bytes) -> bytes:
        """Return `data` XOR the stream's next bytes."""
        return self._cipher.update(data)

    def hide_into(self, data: bytes, result: memoryview) -> None:
        """Write what `hide` would return at the start of `result`, which has a block to spare."""
        self._cipher.update_into(data, result)

    def words(self, *shape: int) -> np.ndarray:
        """Return the stream's next bytes as an array of uniform uint64 of this shape."""
        count = math.prod(shape)
        words = np.empty(count + 2, "<u8")  # `update_into` asks for a spare block
        data = words.view(np.uint8).data
        for start in range(0, 8 * count, len(_ZEROS)):
            self._cipher.update_into(_ZEROS[: 8 * count - start], data[start:])
        return words[:count].reshape(shape)

    def normal(self, count: int) -> np.ndarray:
        """The next standard normal numbers, by the Box-Muller transform."""
        # 52 bits and a half lie strictly between 0 and 1, exactly.
        radius, turn = ((self.words(2, count) >> np.uint64(12)) + 0.5) / 2.0**52
        return np.sqrt(-2 * np.log(radius)) * np.cos(2 * math.pi * turn)
