import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from protocol.crypto.randomness import Stream

KEY = bytes(range(32))


@pytest.mark.parametrize("count", [0, 1, 2**13 - 1, 2**13, 2**13 + 1, 3 * 2**13 + 5])
def test_words_are_the_key_stream_with_nothing_skipped_or_repeated(count):
    stream = Stream(KEY)
    drawn = stream.words(count).tobytes() + stream.words(2, 3).tobytes()
    cipher = Cipher(algorithms.AES256(KEY), modes.CTR(bytes(16))).encryptor()
    assert drawn == cipher.update(bytes(8 * (count + 6)))
