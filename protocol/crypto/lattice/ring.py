"""The scheme works on polynomials modulo x^N + 1 and 2^105, drawn from these distributions.

N = 4096, a modulus of at most 106 bits, ternary secrets and errors of deviation 3.2 have 128 bits
of classical security by the Security Guidelines for Implementing Homomorphic Encryption (2024).

A coefficient is three signed limbs of 35 bits while it is multiplied, and otherwise two int64
words along an array's last axis: its TOP 64 bits, which wrap as the modulus does, and its LOW 41.
From its lowest bit up, it holds 19 bits of noise and two signed sums of 43 bits.
"""

import hashlib
import math

import numpy as np

from protocol.compute.compiling import kernel
from protocol.crypto.fields import plain_array, word_count
from protocol.crypto.randomness import Stream
from protocol.transport.channel import Channel

N = 4096
LIMB_BITS = 35
LIMBS = 3
MODULUS_BITS = LIMB_BITS * LIMBS
LOW_BITS = MODULUS_BITS - 64
TOP, LOW = 0, 1
SUM_BITS = 43
NOISE_BITS = MODULUS_BITS - 2 * SUM_BITS
# A bin's noise must stay within 2^17. With this many rows in a bin, it fails with chance 2^-60.
MAX_ROWS = 19_000_000
KEY_BLOCK = -1  # the index of A0

TWIST = np.exp(1j * np.pi * np.arange(N // 2) / N)
MAX_ROUNDING = 0.1  # a product lies about 2^-9 from an integer, at most
_POLYNOMIALS_A_PIECE = 16  # 0.9 MB


def vector_count(nodes: int, statistics: int) -> int:
    """Return how many vectors a level needs. Each holds two statistics of one node."""
    return nodes * -(-statistics // 2)


def pieces(rows: int, vectors: int) -> list[slice]:
    """Return the rows that travel in each message, which are whole blocks."""
    size = N * max(_POLYNOMIALS_A_PIECE // vectors, 1)
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def reduced(coefficients: np.ndarray) -> np.ndarray:
    """Move what the low words have beyond their bits to the top words, in place."""
    coefficients[..., TOP] += coefficients[..., LOW] >> LOW_BITS
    coefficients[..., LOW] &= 2**LOW_BITS - 1
    return coefficients


def pack(coefficients: np.ndarray) -> bytes:
    """Reduced coefficients for the wire, at 105 bits each: all top words, then all low ones."""
    words = plain_array(coefficients).reshape(-1).view(np.uint64)
    packed = np.empty(word_count(len(words) // 2 * MODULUS_BITS), np.uint64)
    _pack(words, packed)
    return packed.tobytes()


def read(channel: Channel, data: bytes, shape: tuple[int, ...]) -> np.ndarray:
    """The coefficients, (*shape, 2), that the peer packed with `pack`."""
    count = math.prod(shape)
    packed = channel.array(data, "<u8", (word_count(count * MODULUS_BITS),))
    return _unpack(packed, count).view(np.int64).reshape(*shape, 2)


@kernel
def _pack(words: np.ndarray, packed: np.ndarray) -> None:
    count = len(words) // 2
    at = np.uint64(count)
    pending = np.uint64(0)  # the bits of packed[at] so far
    filled = 0
    for i in range(count):
        packed[i] = words[2 * i + TOP]
        low = words[2 * i + LOW]
        pending |= low << np.uint64(filled)
        filled += LOW_BITS
        if filled >= 64:
            packed[at] = pending
            at += np.uint64(1)
            filled -= 64
            pending = low >> np.uint64(LOW_BITS - filled)
    if filled:
        packed[at] = pending


@kernel
def _unpack(packed: np.ndarray, count: int) -> np.ndarray:
    words = np.empty(2 * count, np.uint64)
    lows = packed[count:]
    for i in range(count):
        bit = i * LOW_BITS
        shift = np.uint64(bit & 63)
        # The words with the field's first bit and its last, which may be the same word.
        first = lows[np.uint64(bit >> 6)]
        last = lows[np.uint64((bit + LOW_BITS - 1) >> 6)]
        field = (first >> shift) | (last << (np.uint64(63) - shift) << np.uint64(1))
        words[2 * i + TOP] = packed[i]
        words[2 * i + LOW] = field & np.uint64(2**LOW_BITS - 1)
    return words


def joint_seed(askers_part: bytes, summers_part: bytes) -> bytes:
    """Return the seed of the public polynomials, to which both sides contribute."""
    return hashlib.sha256(b"vfl lattice seed" + askers_part + summers_part).digest()


def public_limbs(seed: bytes, block: int) -> np.ndarray:
    """The uniform polynomial of a block: int64 (LIMBS, N)."""
    key = hashlib.sha256(seed + block.to_bytes(8, "little", signed=True)).digest()
    return Stream(key).words(LIMBS, N).view(np.int64) >> (64 - LIMB_BITS)


def ternary(*shape: int) -> np.ndarray:
    """Draw secret int8 values, uniform in -1, 0 and 1."""
    return (Stream().words(*shape) % np.uint64(3)).astype(np.int8) - np.int8(1)


def errors(*shape: int) -> np.ndarray:
    """Draw secret int8 errors from a centred binomial on 42 bits, of deviation 3.24."""
    words = Stream().words(*shape)
    words >>= np.uint64(22)
    return np.bitwise_count(words).view(np.int8) - np.int8(21)


def spectrum(polynomials: np.ndarray) -> np.ndarray:
    """Return the polynomials' values at N / 2 roots of x^N + 1.

    The conjugates of those values belong to the transposed product.
    """
    folded = np.empty((*polynomials.shape[:-1], N // 2), complex)
    folded.real = polynomials[..., : N // 2]
    folded.imag = polynomials[..., N // 2 :]
    folded *= TWIST
    return np.fft.fft(folded, out=folded)


def check_rounding(distance: float) -> None:
    """Raise if a product by FFT lies too far from an integer to be rounded safely."""
    if not distance < MAX_ROUNDING:
        raise ArithmeticError(f"a product of polynomials lies {distance:.3f} from an integer")
