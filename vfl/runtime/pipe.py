"""The messages between the launcher and a party's process, over its standard input and output.

Throwaway keys and DataFrames travel this way, so neither touches the disk.
"""

import os
from typing import IO, Any

import msgspec
import numpy as np

from parties.core.hooks import Call, HookPlan
from protocol.text import Text
from vfl.config.file import JobFile
from vfl.runtime.frames import Frame

_FRAME_EXTENSION = 1  # the MessagePack extension type of a DataFrame
_LENGTH_BYTES = 8


class Start(msgspec.Struct, kw_only=True, tag=True):
    """To a child: build a `PartyRunner` from these fields, and run the request."""

    job: JobFile
    name: str
    key: bytes  # the private key of the party's throwaway certificate
    task: str
    request: bytes  # encoded, and of the type that `task` names
    settings: dict[str, Any]
    frames: bytes  # encoded: the settings `data` and `validation`, where they are DataFrames
    optional_columns: list[str]
    hooks: HookPlan = HookPlan()  # the functions that the launcher can call for this party


class Proceed(msgspec.Struct, tag=True):
    """To a child: every column that a setting names was found at some party."""


class Signal(msgspec.Struct, tag=True):
    """To a child: act as if this signal had arrived. On Windows, no process can send a real one."""

    number: int


class Note(msgspec.Struct, tag=True):
    """From a child: a line for the user."""

    text: Text
    warning: bool


class Step(msgspec.Struct, tag=True):
    """From a child: the arguments of `Progress.step`."""

    unit: str
    done: int
    total: int
    metrics: dict[str, float]


class TableRead(msgspec.Struct, tag=True):
    """From a child: it has read its table. If any column is absent, it waits for `Proceed`."""

    absent: list[str]  # the optional columns that the table lacks


class HookCall(msgspec.Struct, tag=True):
    """From a child: call a function of the user's. The child waits for a `HookAnswer`."""

    call: Call


class HookAnswer(msgspec.Struct, tag=True):
    """To a child: what the user's function returned."""

    content: bytes


class Failed(msgspec.Struct, tag=True):
    """From a child: its task raised an exception, and the process ends."""

    kind: str  # the name of the exception's class
    text: Text
    detail: str = ""  # the peer or the limit that the exception names


class Done(msgspec.Struct, tag=True):
    """From a child: its task is finished, and it waits for another `Start`."""

    result: bytes  # encoded; only the coordinator sends its real one


ToChild = Start | Proceed | HookAnswer | Signal
Event = Note | Step | TableRead | HookCall | Failed | Done


def encode(value: Any) -> bytes:
    """Encode `value` as MessagePack. It may hold numpy numbers and DataFrames."""
    return msgspec.msgpack.encode(value, enc_hook=_encode_other)


def decode(content: bytes, kind: Any) -> Any:
    """Decode what `encode` gave, as a `kind`."""
    return msgspec.msgpack.decode(content, type=kind, ext_hook=_decode_frame)


def take_standard_input() -> IO[bytes]:
    """In a child: return the pipe from its parent, and leave standard input empty.

    On Windows, some libraries hang as they load while a thread is reading standard input.
    """
    incoming = os.fdopen(os.dup(0), "rb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return incoming


def write(pipe: IO[bytes], message: msgspec.Struct) -> None:
    content = encode(message)
    pipe.write(len(content).to_bytes(_LENGTH_BYTES))
    pipe.write(content)
    pipe.flush()


def read(pipe: IO[bytes], kind: Any) -> Any:
    """Return the next message, or None once the other side is gone."""
    size = int.from_bytes(pipe.read(_LENGTH_BYTES))
    content = pipe.read(size)
    return decode(content, kind) if 0 < size == len(content) else None


def _encode_other(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, str):  # of a subclass, such as a URL that prints without its password
        return str(value)
    return msgspec.msgpack.Ext(_FRAME_EXTENSION, encode(Frame.pack(value)))


def _decode_frame(extension: int, content: memoryview) -> Any:
    return msgspec.msgpack.decode(content, type=Frame).unpack()
