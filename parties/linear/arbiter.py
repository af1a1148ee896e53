"""The arbiter holds the key and no data. It decrypts masked gradients, each for its owner."""

import msgspec
import numpy as np

from parties.algorithm import Summary, Trained
from parties.context import Context
from parties.linear.parameters import LinearParameters
from parties.resume import follow_resume
from protocol.channel import Channel
from protocol.messages.linear import (
    MAX_FEATURES,
    ArbiterKey,
    BatchDone,
    BatchSaved,
    EncryptedZeros,
    MaskedGradients,
    OpenedGradient,
    SolverDone,
    ZerosWanted,
)
from protocol.paillier.encryption import OwnerRandomisers, decrypt
from protocol.paillier.keys import PrivateKey, generate_key, key_bytes, read_ciphertexts
from protocol.paillier.modular import NotInvertible

_ZEROS_A_TASK = 1024
_DECRYPTIONS_A_TASK = 8


class SavedKey(msgspec.Struct):
    """The data parties' checkpoints are under this key: each prime's generator, in hexadecimal."""

    generators: dict[str, str]


def train(table: None, parameters: LinearParameters, context: Context) -> Trained:
    context.limits.check_key(parameters.key_bits)
    active = context.peer("active")
    data_parties = [active, *context.peers("passive")]

    with context.progress.phase("keys"):
        key = generate_key(parameters.key_bits)  # while the others align their ids
        step = follow_resume(context, active)
        if step:
            saved = context.checkpoints.load(step, SavedKey).generators
            key = PrivateKey({int(p, 16): int(g, 16) for p, g in saved.items()})
        _save(context, step, key)
        for channel in data_parties:
            channel.send(ArbiterKey(key_bytes(key.public_key)))

    with context.progress.phase("cross products"):
        randomisers = None
        message = active.receive(ZerosWanted, BatchDone, MaskedGradients)
        while not isinstance(message, MaskedGradients):
            if isinstance(message, ZerosWanted):
                if randomisers is None:
                    randomisers = OwnerRandomisers.start(key, message.in_all, context.workers)
                starts = range(0, message.count, _ZEROS_A_TASK)
                calls = ((randomisers, min(_ZEROS_A_TASK, message.count - i)) for i in starts)
                zeros = context.workers.map(OwnerRandomisers.draw, calls)
                active.send(EncryptedZeros(b"".join(map(np.ndarray.tobytes, zeros))))
            else:
                active.require(message == BatchDone(step := step + 1), "a batch out of order")
                _save(context, step, key)
                active.send(BatchSaved(step))
            message = active.receive(ZerosWanted, BatchDone, MaskedGradients)

    with context.progress.phase("solving"):
        rounds = 0
        while isinstance(message, MaskedGradients):
            active.require(rounds <= parameters.max_iter, "more gradients than max_iter allows")
            active.require(
                len(message.ciphertexts) == len(data_parties), "too few or many gradients"
            )
            opened = [_open(key, data, active, context) for data in message.ciphertexts]
            for channel, plaintexts in zip(data_parties, opened, strict=True):
                channel.send(OpenedGradient(plaintexts))
            rounds += 1
            message = active.receive(MaskedGradients, SolverDone)
    return Trained(None, Summary(facts={"rounds of masked gradients": rounds}))


def _save(context: Context, step: int, key: PrivateKey) -> None:
    context.checkpoints.save(
        step, SavedKey({f"{p:x}": f"{g:x}" for p, g in key.generators.items()})
    )


def _open(key: PrivateKey, data: bytes, active: Channel, context: Context) -> bytes:
    masked = read_ciphertexts(active, key.public_key, data)
    active.require(len(masked) <= MAX_FEATURES, "too long a gradient")
    starts = range(0, len(masked), _DECRYPTIONS_A_TASK)
    calls = ((key, masked[i : i + _DECRYPTIONS_A_TASK]) for i in starts)
    try:
        return b"".join(map(np.ndarray.tobytes, context.workers.map(decrypt, calls)))
    except NotInvertible:
        raise active.blame("an invalid ciphertext") from None
