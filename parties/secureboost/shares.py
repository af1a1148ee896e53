"""Each party keeps its own share of a trained model."""

from functools import cached_property

import msgspec

from parties.core.labels import Target
from parties.trees.forest import Feature, Forest
from parties.trees.rules import Rule, RuleBook


class ActiveShare(msgspec.Struct):
    """The active party's share: the trees, their leaf values, and the rules of its own splits."""

    target: Target
    features: list[Feature]
    forest: Forest
    local: Forest | None = None  # for rows that some partner lacks
    hidden: bool = False  # whether some trees were grown with their nodes' rows hidden
    trained_on: bytes | None = None  # see `history`; None where it is not known
    baseline: Forest | None = None  # of a binary model: the same training without the partners


class PassiveShare(msgspec.Struct, dict=True):
    """A passive party's share: the rules of its splits, in the order of their record numbers."""

    features: list[Feature]
    rules: list[Rule]
    # The most questions that routing can need to ask about one row.
    max_questions: int = msgspec.field(name="most_questions")

    @cached_property
    def rule_book(self) -> RuleBook:
        return RuleBook(self.rules)
