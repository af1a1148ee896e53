"""Ring-LWE bin sums: right against Python integers, and secret where the design says so."""

import math
import random

import numpy as np
import pytest

from parties.core.threads import run_in_threads
from protocol.compute.cancellation import CancellationToken
from protocol.compute.workers import Workers
from protocol.crypto.bin_sums import BinnedRows
from protocol.crypto.lattice import asking, kernels, plain, ring, rounding
from protocol.crypto.lattice.asking import PublicPolynomials, Question
from protocol.crypto.lattice.ring import KEY_BLOCK, LOW_BITS, NOISE_BITS, SUM_BITS, TOP, N
from protocol.crypto.lattice.summing import Summer, hint_rows
from protocol.crypto.transfer import Chooser, Sender
from protocol.transport.channel import Channel

SEED = bytes(range(32))
WORKERS = Workers(1)


def numbers(coefficients):
    return [((top << LOW_BITS) + low) % plain.Q for top, low in coefficients.tolist()]


def coefficients(integers):
    words = [divmod(number % plain.Q, 2**LOW_BITS) for number in integers]
    return np.array(words, np.uint64).view(np.int64)


def centred(number):
    return (number + plain.Q // 2) % plain.Q - plain.Q // 2


def transfer(askers_share, summers_share):
    """The asker's Choice, and the summer's offers."""
    sides = {
        "bank": ("active", lambda c: rounding.Choice(askers_share, Chooser(c.peer("passive")))),
        "telco": ("passive", lambda c: rounding.offer(summers_share, Sender(c.peer("active")))),
    }
    done = run_in_threads(sides)
    return done["bank"], done["telco"]


class Exchange:
    """One hint and one question, with everything that crosses the wire."""

    def __init__(self, codes, sizes, values, places, groups):
        self.summer = Summer(SEED, BinnedRows(codes.astype(np.uint16), np.array(sizes)), WORKERS)
        self.hint = np.concatenate(list(self.summer.hint()))
        self.question = Question(
            PublicPolynomials(SEED, len(values), WORKERS), groups, values.shape[1], WORKERS
        )
        self.key = self.question.key
        pieces = list(self.question.pieces(values, places.astype(np.int32)))
        self.rows = np.concatenate(pieces)
        self.shares = self.question.share(self.hint), self.summer.share(self.key, pieces)
        choice, offers = transfer(*self.shares)
        sums = choice.open(offers).reshape(len(self.hint), groups, -1)
        self.sums = sums[..., : values.shape[1]].swapaxes(0, 1)


def drawn(seed, rows, sizes=(3, 5), slots=2, groups=2):
    draw = np.random.default_rng(seed)
    codes = np.array([draw.integers(size, size=rows) for size in sizes])
    values = draw.integers(-(2**42 // rows), 2**42 // rows, (rows, slots))
    return codes, sizes, values, draw.integers(-1, groups, rows), groups


def zeros(rows, slots):
    return *drawn(0, rows)[:2], np.zeros((rows, slots), int), np.zeros(rows), 2


def recorded(monkeypatch, *names):
    """What the named distributions give from now on."""
    draws = {name: [] for name in names}

    def record(name, draw):
        monkeypatch.setattr(ring, name, lambda *s: draws[name].append(draw(*s)) or draws[name][-1])

    for name in names:
        record(name, getattr(ring, name))
    return draws


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_sums_are_exact(seed):
    rows = [1, 7, N - 1, N, N + 1, 3 * N + 5, 500, 900][seed]
    codes, sizes, values, places, groups = given = drawn(
        seed, rows, (2, 45, 7), slots=1 + seed % 3, groups=2 ** (seed % 5)
    )
    expected = np.zeros((groups, sum(sizes), values.shape[1]), object)
    for column, start in zip(codes, np.cumsum(sizes) - sizes, strict=True):
        inside = places >= 0
        np.add.at(expected, (places[inside], start + column[inside]), values[inside].astype(object))
    assert Exchange(*given).sums.tolist() == expected.tolist()


def test_extreme_sums_of_many_rows_are_exact():
    rows = 65 * N + 1  # in one bin, and past the blocks that one float sum takes
    values = np.zeros((rows, 2), np.int64)
    values[:] = 2**42 // rows, -(2**42 // rows)
    values[0] += np.array([2**42 - 1, -(2**42)]) - values.sum(axis=0)
    exchange = Exchange(np.zeros((1, rows)), [2], values, np.zeros(rows), 1)
    assert exchange.sums.tolist() == [[[2**42 - 1, -(2**42)], [0, 0]]]


def shares_of(count):
    """Sums, and two shares of each. The sums, the noise and the shares include their extremes."""
    draw = random.Random(0)

    def within(low, high):
        return draw.choice([low, high - 1, draw.randrange(low, high)])

    sums = [[within(-(2**42), 2**42), within(-(2**42), 2**42)] for _ in range(count)]
    noisy = [((a + (b << SUM_BITS)) << NOISE_BITS) + within(-(2**17), 2**17) for a, b in sums]
    summers = [within(0, 2**86) << NOISE_BITS | within(0, 2**NOISE_BITS) for _ in sums]
    askers = [total - share for total, share in zip(noisy, summers, strict=True)]
    return sums, coefficients(askers), coefficients(summers)


def test_the_transfer_removes_the_largest_noise_that_is_allowed():
    sums, *shares = shares_of(3000)
    choice, offers = transfer(*shares)
    assert choice.open(offers).tolist() == sums


def test_the_offer_that_is_not_chosen_stays_secret():
    """In the clear, the two offers would differ by 0 or 1, which is the summer's bit."""
    sums, *shares = shares_of(500)
    choice, offers = transfer(*shares)
    for digit in range(2):
        apart = np.abs(offers[:, 0, digit] - offers[:, 1, digit])
        misread = np.abs(choice.open(offers[:, ::-1]) - sums)[:, digit]
        assert min(np.median(apart), np.median(misread)) > 2**39


def test_the_kernels_equal_their_twins_on_python_integers(monkeypatch):
    draws = recorded(monkeypatch, "ternary", "errors")
    codes, _, values, places, _ = given = drawn(0, N + 300, sizes=[300], groups=1)
    exchange = Exchange(*given)
    masks, (secret,) = (each.tolist() for each in draws["ternary"])
    *hint_errors, key_error, row_errors = draws["errors"]
    a0, *blocks = (plain.public(SEED, block) for block in (KEY_BLOCK, 0, 1))
    b0 = numbers(exchange.key[:, 0])
    b = numbers(exchange.rows[:, 0])

    errors = row_errors.ravel().tolist()
    sent = (values * (places == 0)[:, None]).tolist()
    for row in (0, 1, N // 2, N - 1, N, N + 299):
        assert b[row] == plain.masked(blocks[row // N], row % N, secret, errors[row], sent[row])
        assert b0[row % N] == plain.masked(a0, row % N, secret, int(key_error[0, row % N]), [0, 0])
    hint_errors = np.vstack(hint_errors)
    askers, summers = (numbers(share[:, 0]) for share in exchange.shares)
    for bin, column in ((0, 0), (41, N // 2), (299, N - 1)):
        rows = np.flatnonzero(codes[0] == bin).tolist()
        hint = numbers(exchange.hint[bin])
        error = int(hint_errors[bin, column])
        assert hint[column] == plain.hint(blocks, a0, column, rows, masks[bin], error)
        assert summers[bin] == plain.summers_share(b, b0, rows, masks[bin])
        assert askers[bin] == plain.askers_share(hint, secret)


@pytest.mark.parametrize("count", [1, 2, 63, 64, 65, 200])
def test_coefficients_travel_as_their_top_words_and_then_their_low_bits(count):
    draw = random.Random(count)
    integers = [draw.choice([0, plain.Q - 1, draw.randrange(plain.Q)]) for _ in range(count)]
    tops = sum((x >> LOW_BITS) << (64 * i) for i, x in enumerate(integers))
    lows = sum((x % 2**LOW_BITS) << (LOW_BITS * i) for i, x in enumerate(integers))
    data = ring.pack(coefficients(integers))
    assert int.from_bytes(data, "little") == tops + (lows << (64 * count))
    assert numbers(ring.read(Channel("bank", CancellationToken()), data, (count,))) == integers


@pytest.mark.parametrize("others", [1, 4, 5, 18])
def test_ternary_products_equal_a_product_of_matrices(others):
    draw = np.random.default_rng(others)
    words = draw.integers(-(2**63), 2**63, (2, N, 6))
    signs = draw.integers(-1, 2, (others, N), np.int8)
    products = kernels.ternary_products(words, kernels.sign_patterns(signs))
    assert (products[:, :others] == signs @ words).all()


def test_pads_beyond_those_made_ahead_are_right_and_none_comes_twice(monkeypatch):
    monkeypatch.setattr(asking, "_POLYNOMIALS_AHEAD", 1)
    rows = 4 * N + 9
    codes, _, values, places, _ = given = drawn(0, rows, sizes=[2], groups=16)
    exchange = Exchange(*given)
    expected = np.zeros((17, 2, 2), np.int64)
    np.add.at(expected, (places, codes[0]), values)
    assert (exchange.sums == expected[:16]).all()
    assert len(np.unique(exchange.rows[..., TOP])) == 16 * rows


def test_the_distributions_are_as_stated():
    count = 400_000
    assert np.bincount(ring.ternary(count) + 1) / count == pytest.approx([1 / 3] * 3, abs=0.006)
    errors = ring.errors(count)
    assert (errors.mean(), errors.std()) == pytest.approx((0, 3.24), abs=0.04)


def test_the_noise_keeps_its_bound_at_the_most_rows():
    variance = 10.5 * (ring.MAX_ROWS + 2 * N * 2 / 3)  # of D e + U e0 - E s
    assert math.erfc(2 ** (NOISE_BITS - 2) / math.sqrt(2 * variance)) < 2**-60


def test_every_masked_row_has_a_fresh_error():
    exchange = Exchange(*zeros(N + 40, slots=1))
    noise = []
    for vector, secret in enumerate(exchange.question._secrets.tolist()):
        rows = numbers(exchange.rows[:, vector])
        key = numbers(exchange.key[:, vector])
        for block, sent in ((KEY_BLOCK, key), (0, rows), (1, rows[N:])):
            a = plain.public(SEED, block)
            noise.append(
                tuple(centred(sent[i] - plain.masked(a, i, secret, 0, [0, 0])) for i in range(30))
            )
    assert len(set(noise)) == 6
    assert all(1.1 < np.std(each) < 6.5 for each in noise)


def test_no_secret_masks_two_vectors():
    first = Exchange(*zeros(50, slots=4))
    second = Exchange(*zeros(50, slots=4))
    # Under one secret, two vectors of zeros would differ only by their errors.
    tops = np.vstack([np.vstack([each.key, each.rows])[..., TOP].T for each in (first, second)])
    apart = np.abs((tops[:, None] - tops[None]).astype(float))
    assert np.median(apart, axis=2)[~np.eye(len(tops), dtype=bool)].min() > 2**60
    with pytest.raises(RuntimeError, match="already"):
        first.question.pieces(np.zeros((50, 4), int), np.zeros(50, np.int32))


def test_no_public_polynomial_masks_two_blocks():
    """A secret serves all blocks, so two under one polynomial would show their difference."""
    exchange = Exchange(*zeros(2 * N, slots=1)[:4], 1)
    blocks = np.vstack([exchange.key, exchange.rows])[..., TOP].reshape(3, N)
    apart = (blocks - np.roll(blocks, 1, axis=0)).astype(float)
    assert np.median(np.abs(apart), axis=1).min() > 2**60


def test_the_public_polynomials_are_uniform_and_neither_side_chooses_them():
    parts = [(SEED, SEED), (bytes(32), SEED), (SEED, bytes(32))]
    coefficients = [x for part in parts for x in plain.public(ring.joint_seed(*part), 0)]
    assert len(set(coefficients)) == 3 * N
    for bit in range(ring.MODULUS_BITS):
        assert np.mean([x >> bit & 1 for x in coefficients]) == pytest.approx(0.5, abs=0.03)


def test_the_hint_hides_the_bins_under_a_mask_that_is_used_once():
    given = drawn(0, 200)
    first = Exchange(*given)
    second = Exchange(*given)
    bare = hint_rows(SEED, given[0][0].astype(np.uint16), 0, np.zeros((3, N), np.int8))
    for other in (bare, second.hint[:3]):
        masks = (first.hint[:3] - other)[..., TOP]
        assert np.median(np.abs(masks.astype(float)), axis=1).min() > 2**60
        assert np.median(np.abs((masks[1:] - masks[:-1]).astype(float)), axis=1).min() > 2**60
    assert not list(first.summer.hint())


def test_every_bin_s_hint_has_a_fresh_error():
    """Without E, the asker could solve the hint for U and D."""
    codes, *_ = given = drawn(0, 60, sizes=[3])
    exchange = Exchange(*given)
    a0, a = (plain.public(SEED, block) for block in (KEY_BLOCK, 0))
    errors = []
    for bin, mask in enumerate(exchange.summer._masks.tolist()):
        rows = np.flatnonzero(codes[0] == bin).tolist()
        hint = numbers(exchange.hint[bin])
        errors.append(
            tuple(centred(hint[k] - plain.hint([a], a0, k, rows, mask, 0)) for k in range(30))
        )
    assert len(set(errors)) == 3
    assert all(1.1 < np.std(each) < 6.5 for each in errors)


def test_a_product_that_floats_cannot_round_stops_the_run(monkeypatch):
    monkeypatch.setattr(ring, "ternary", lambda *shape: np.full(shape, 1 / 3))
    with pytest.raises(ArithmeticError, match="from an integer"):
        Question(PublicPolynomials(SEED, 1, WORKERS), 1, 1, WORKERS)


def test_every_machine_makes_its_share_of_the_pads():
    used = []

    class FourMachines(Workers):
        machines = 4

        def submit_to(self, machine, function, *arguments):
            used.append(machine)
            return self.submit(function, *arguments)

    rows = 8 * N
    workers = FourMachines(1)
    question = Question(PublicPolynomials(SEED, rows, workers), 16, 2, workers)
    list(question.pieces(np.zeros((rows, 2), np.int64), np.zeros(rows, np.int32)))
    workers.close()
    assert np.bincount(used).tolist() == [2, 2, 2, 2]
