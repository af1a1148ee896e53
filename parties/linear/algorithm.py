"""The linear family as the launcher sees it."""

from parties.algorithm import Algorithm
from parties.linear import active, arbiter, passive, scoring
from parties.linear.model import ActiveShare, PassiveShare

HETERO_LR = Algorithm(
    train={"active": active.train, "passive": passive.train, "arbiter": arbiter.train},
    shares={"active": ActiveShare, "passive": PassiveShare},
    score=scoring.score,
    answer_score=scoring.answer_score,
    explain=scoring.explain,
    answer_explain=scoring.answer_explain,
)
