"""Taps that watch or spoil the frames between parties that run in threads."""

import msgspec

from protocol.channel import Frame


class Recorder:
    """Keeps every frame as (sender, receiver, Frame)."""

    def __init__(self):
        self.frames = []

    def __call__(self, sender, receiver, data):
        self.frames.append((sender, receiver, msgspec.msgpack.decode(data, type=Frame)))
        return [data]

    def messages(self, kind, to=None):
        """The one-frame messages of this class."""
        return [
            msgspec.msgpack.decode(frame.body, type=kind)
            for _, receiver, frame in self.frames
            if frame.kind == kind.__name__ and to in (None, receiver)
        ]

    def traffic(self):
        return b"".join(frame.body for *_, frame in self.frames)


def rewriting(kind, change):
    """A tap that replaces fields of each `kind` message with the dict `change(message)`."""

    def tap(sender, receiver, data):
        frame = msgspec.msgpack.decode(data, type=Frame)
        if frame.kind == kind.__name__:
            message = msgspec.msgpack.decode(frame.body, type=kind)
            fields = msgspec.structs.asdict(message) | change(message)
            frame.body = msgspec.msgpack.encode(fields)
        return [msgspec.msgpack.encode(frame)]

    return tap
