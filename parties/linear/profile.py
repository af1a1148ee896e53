"""The active party's profile of a linear model, from the scores that training showed it anyway."""

import numpy as np

from parties.evaluation.profile import Profile
from parties.linear.fitting.fit import Fit
from parties.linear.model import ActiveShare, partial_scores
from parties.linear.scoring import QUESTION
from parties.linear.summary import Margins

_DECIMALS = 6  # a difference of two sums is no more exact, and ties must stay tied


class PartnerParts(dict[str, np.ndarray]):
    """An observer of scoring, which keeps each partner's part of the margins by name."""

    def __call__(self, partner: str, question: str, part: np.ndarray) -> None:
        self[partner] = part


def active_profile(
    share: ActiveShare,
    fit: Fit,
    margins: Margins,
    in_sample: dict[str, np.ndarray],
    in_validation: dict[str, np.ndarray],
) -> Profile:
    """Return the profile of the active party's columns, the scores and the partners' parts.

    `in_sample` holds those parts for the calibration rows, and `in_validation` for the validation
    rows.
    """
    training = fit.training
    known = margins.training
    profile = Profile.of(training)
    if fit.parameters.whole_points and not fit.protected:  # training rows were scored unrounded
        known = known[:0]
        in_sample = {party: part[:0] for party, part in in_sample.items()}
    elif len(in_sample) == 1 and len(known) > sum(map(len, in_sample.values())):
        # An exact fit knows every margin, and so the part of its only partner.
        own = share.bias + partial_scores(share.effects, training)
        own = training.with_offsets(own[:, None])[:, 0]
        in_sample = dict.fromkeys(in_sample, (known - own).round(_DECIMALS))
    outputs = share.target.outputs(np.append(known, margins.validation)[:, None])
    profile = profile.with_scores(outputs, np.arange(len(outputs)) >= len(known))
    parts = {party: np.append(part, in_validation[party]) for party, part in in_sample.items()}
    return profile.with_answers({p: {QUESTION: part} for p, part in parts.items() if len(part)})
