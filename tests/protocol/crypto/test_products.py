"""Products and masks against `phe` and Python integers."""

import numpy as np
import pytest

from protocol.crypto.paillier.encryption import OwnerRandomisers, add_plaintexts, decrypt, encrypt
from protocol.crypto.paillier.keys import generate_key, plaintext_words
from protocol.crypto.paillier.masks import Mask, WideLayout
from protocol.crypto.paillier.numbers import from_ints, to_ints
from protocol.crypto.paillier.packing import OutOfRange
from protocol.crypto.paillier.products import add, scale_each, weighted_sums, zero_terms
from protocol.crypto.paillier.sums import rerandomise, to_terms


@pytest.fixture(scope="module")
def key():
    return generate_key(512)


def encrypted(key, values):
    public = key.public_key
    plain = from_ints([int(v) % public.n for v in np.ravel(values)], plaintext_words(public))
    return encrypt(OwnerRandomisers(key, len(plain)), plain)


def as_terms(key, values):
    terms = to_terms(key.public_key, encrypted(key, values))
    return terms.reshape(*values.shape, *terms.shape[1:])


def opened(key, terms):
    ciphertexts = rerandomise(key.public_key, terms.reshape(-1, terms.shape[-1]))
    return [key.raw_decrypt(c) for c in to_ints(ciphertexts)]


@pytest.mark.parametrize("seed", range(12))
def test_weighted_sums_equal_a_product_of_integer_matrices(key, seed):
    random = np.random.default_rng(seed)
    rows = random.choice([1, 2, 9, 700])
    k = random.integers(1, 4)
    d = random.integers(1, 6)
    values = random.integers(-(2**62), 2**62, (rows, k))
    bits = random.choice([0, 1, 7, 30, 61], d)
    weights = random.integers(-(2**bits) * (seed % 3 > 0), 2**bits, (rows, d), endpoint=True)
    if seed % 2:
        weights[:, 0] = random.choice([-5, 2**40], rows)  # as a one-hot column is
    expected = weights.T.astype(object) @ values.astype(object) % key.public_key.n
    sums = weighted_sums(key.public_key, as_terms(key, values), weights)
    assert opened(key, sums) == expected.ravel().tolist()


def test_more_weighted_sums_than_one_batch_of_bit_planes_holds(key):
    weights = np.random.default_rng(0).integers(2**61, size=(2, 53))
    sums = weighted_sums(key.public_key, as_terms(key, np.array([[3], [5]])), weights)
    assert opened(key, sums) == [3 * first + 5 * second for first, second in weights.T.tolist()]


def test_weights_at_the_ends_of_their_range(key):
    terms = as_terms(key, np.array([[3], [5]]))
    weights = np.array([[2**61, 0, -(2**61)], [-(2**61), 0, -(2**61)]])
    n = key.public_key.n
    assert opened(key, weighted_sums(key.public_key, terms, weights)) == [n - 2**62, 0, n - 2**64]
    assert opened(key, weighted_sums(key.public_key, terms, 0 * weights)) == [0, 0, 0]
    with pytest.raises(ValueError, match="61 bits"):
        weighted_sums(key.public_key, terms, 2 * weights)


def test_arrays_of_terms_add(key):
    a = np.arange(6).reshape(2, 3)
    b = 10 * np.arange(6).reshape(2, 3)
    total = add(
        key.public_key, as_terms(key, a), zero_terms(key.public_key, 2, 3), as_terms(key, b)
    )
    assert opened(key, total) == (a + b).ravel().tolist()


@pytest.mark.parametrize("factors", [[0], [0, 1, 2, 3, 2**61, 12345, 7, 1, 0, 2**30, 5]])
def test_each_ciphertext_is_scaled_and_takes_its_randomiser(key, factors):
    square = key.public_key.nsquare
    ciphertexts = encrypted(key, range(len(factors)))
    fresh = OwnerRandomisers(key, 1).draw(len(factors))
    scaled = scale_each(key.public_key, ciphertexts, np.array(factors), fresh)
    parts = zip(to_ints(ciphertexts), factors, to_ints(fresh), strict=True)
    assert to_ints(scaled) == [pow(c, factor, square) * r % square for c, factor, r in parts]


@pytest.mark.parametrize("length", [1, 3, 4, 11])
def test_a_masked_vector_comes_back_whole(key, length):
    layout = WideLayout(key.public_key, length, bits=140)
    edge = 2**139 - 1
    vector = [(edge, -edge, 0, -1, 1)[i % 5] for i in range(length)]
    ciphertexts = encrypt(OwnerRandomisers(key, 1), layout.pack(np.array([vector], object)))
    first = Mask(layout)
    second = Mask(layout)
    masked = decrypt(key, add_plaintexts(key.public_key, ciphertexts, first.words))
    assert first.remove(masked) == vector
    with pytest.raises(OutOfRange):
        second.remove(masked)
