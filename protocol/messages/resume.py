"""Agreeing on where an interrupted run goes on."""

from protocol.messages.base import Count, Message


class SavedSteps(Message, frozen=True):
    """The steps of training for which the sender has a checkpoint."""

    steps: list[Count]


class ResumeAt(Message, frozen=True):
    """The step of training from which all parties go on."""

    step: Count
