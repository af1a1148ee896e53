"""The maximum-likelihood fit of a label from one of the `families`, by Fisher scoring.

After `outliers`, least squares on the first residuals gives a direction. Then, in each pass:

    passive -> active   PartialScores, PenaltyTerms   of its direction, for every training row
    active -> passive   Blend                         how much of its coefficients and directions
    active -> passive   Reweighting, or PassesDone    then the pass of `cross` under new weights,
                                                      and `steps` to the next direction
    active -> passive   NextPass, or PassesDone

Every pass shows the active party one more combination of a partner's features, so they must be
few. It therefore refits its own coefficients and each partner's blend in the clear, which takes
fewer passes than a line search does, or keeping the first second derivatives.

A pass weights the rows by their expected second derivatives. For a binary label and for Poisson
counts those are the actual ones, so this is Newton's method. For gamma and Tweedie the actual ones
are multiples of the labels, and a partner would get an equation on those for every pair of its
features. The expected ones give poorer directions. To make up for that, a blend under the log link
takes in all earlier directions, whose scores the active party has anyway.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from parties.linear.features import root_mean_square
from parties.linear.fitting.fit import Errors, Fit, Solution
from parties.linear.fitting.outliers import TypicalSizes
from parties.linear.fitting.signs import drop_reversed
from parties.linear.fitting.steps import System
from parties.linear.fitting.uncertainty import follow_errors, lead_errors
from parties.linear.likelihood import Likelihood
from parties.linear.problem import Problem
from parties.linear.products import checkpoint
from parties.linear.products.cross import Goal
from parties.linear.products.plan import DIRECTION_RANGE_BITS
from protocol.messages import linear as messages
from protocol.messages.base import Message
from protocol.text import Option, Text
from protocol.transport.channel import Channel

_CLOSE = 1e-5  # a step that moves a typical margin by less is the last, and is not scored
_LARGEST = 2.0**DIRECTION_RANGE_BITS
_FINEST_TOL = 1e-12  # what the fixed point of a direction resolves
# A column that separates some labels moves their margins by about 1 in every step, without end.
_MOVING = 0.25
_ROUNDING = 1e-9  # of a cosine between two directions


@dataclass
class _State:
    """A party's coefficients and direction before a pass."""

    step: int  # of its checkpoint
    coefficients: np.ndarray
    direction: np.ndarray
    free: np.ndarray
    scores: np.ndarray  # at the active party: each partner's part of every margin
    history: list[dict[str, float]]
    # A partner's earlier directions. At the active party, their scores, each shaped as `scores`.
    earlier: list[np.ndarray] = field(default_factory=list)


class _Passes:
    """The part of the fit that both roles share.

    `counted` is the last step whose scores an earlier attempt has charged. Only the active party
    has a `problem`.
    """

    def __init__(
        self, fit: Fit, penalty: float, problem: Problem | None, step: int, counted: int
    ) -> None:
        replace(fit.plan, weighted=True).require_enough(fit.training.ids)  # as its passes are
        self.fit = fit
        self.sizes = TypicalSizes.agree(fit)
        self._tol = max(self.sizes.tightened(fit.parameters.tol), _FINEST_TOL)
        self._counted = counted
        cross = fit.cross_products()
        self._last_batch = len(cross.batches)
        if step > self._last_batch:
            self.state = self._load(step)
            self._before_pass = self.state.coefficients.copy()
            return
        coefficients = np.zeros(fit.width)
        goal = None
        if problem is not None:
            coefficients[-1] = problem.centre
            goal = Goal(problem.goal, problem.weights)
        system = fit.system(cross, penalty, goal, step)
        free = np.ones(fit.width, bool)
        with fit.context.progress.phase("solving"):
            right = system.right_side(goal=1 if fit.leads else 0)
            direction, _ = fit.least_squares(system, right, free)
        scores = np.zeros((len(fit.context.peers("passive")), fit.plan.rows))
        self.state = _State(self._last_batch, coefficients, direction, free, scores, [])
        self.next_pass()

    @property
    def count(self) -> int:
        return self.state.step - self._last_batch

    def next_pass(self) -> None:
        """Save a checkpoint, and charge the rows that the next pass will score.

        They are charged once, however often the run is resumed.
        """
        fit = self.fit
        state = self.state
        state.step += 1
        self._before_pass = state.coefficients.copy()
        if state.step > self._counted:
            fit.context.budget.charge("scored", fit.plan.rows)
        saved = checkpoint.SavedPass(
            coefficients=state.coefficients.tolist(),
            direction=state.direction.tolist(),
            free=state.free.tolist(),
            scores=state.scores.tobytes(),
            history=state.history,
            earlier=[values.tobytes() for values in state.earlier],
        )
        checkpoint.save(fit.context, state.step, fit.keys, checkpoint.Saved(exact=saved))

    def find_direction(self, system: System, goal: float = 0.0) -> tuple[float, bool]:
        """Find the next direction. Return its length in margins, and whether that converged."""
        state = self.state
        right = system.right_side(goal=goal) - system.penalty * state.coefficients
        state.direction, convergence = system.solve(right, state.free, self._tol)
        return math.sqrt(convergence.gain), convergence.converged

    def take_last_step(self, system: System, goal: float = 0.0) -> bool:
        """Take the last step. Return False if reversed columns were dropped, so passes go on."""
        fit = self.fit
        state = self.state
        best = state.coefficients + state.direction
        if self.count >= fit.parameters.max_passes or not drop_reversed(fit, best, state.free):
            state.coefficients = best
            return True
        right = system.right_side(state.coefficients.clip(-_LARGEST, _LARGEST), goal)
        for _ in range(sum(fit.plan.widths.values())):
            state.direction, _ = system.solve(right, state.free, self._tol)
            if not drop_reversed(fit, state.direction, state.free):
                break
        state.coefficients = np.zeros(fit.width)
        state.scores = np.zeros_like(state.scores)
        return False

    def unfinished(self, separated: bool) -> Solution:
        """Return a solution without errors, and warn of our columns that may be at fault."""
        owners = np.array(self.fit.design.owners, object)
        if separated:
            text = Text("the data is separable, so no coefficients are the most likely ones")
            if len(owners):
                largest = np.abs(self.state.coefficients[: len(owners)]).argmax()
                text += f". This party's largest one is that of {owners[largest]!r}"
        else:
            text = Text(
                "not converged after {} passes: raise {}, unless a column separates some of the "
                "labels",
                self.count,
                Option("max_passes"),
            )
            ranges = np.ptp(self.fit.rounded_features(), axis=0)
            # The last step counts too: the solver overlooks a direction that has become very flat.
            steps = np.abs([self.state.direction, self.state.coefficients - self._before_pass])
            moving = (ranges * steps.max(axis=0) > _MOVING)[: len(owners)]
            if moving.any():
                names = ", ".join(map(repr, dict.fromkeys(owners[moving])))
                text += f". The effect of {names} is still changing"
        self.fit.context.progress.warn(
            Text(
                "{}. Leave out the columns that give the label away, or set {}. There are no "
                "standard errors",
                text,
                Option("reg_lambda"),
            )
        )
        errors = Errors(np.full(self.fit.width, math.nan))
        return Solution(self.state.coefficients, self.state.free, False, self.state.history, errors)

    def _load(self, step: int) -> _State:
        saved = self.fit.context.checkpoints.load(step, checkpoint.Saved).exact
        assert saved is not None
        rows = self.fit.plan.rows
        shape = (-1, rows) if self.fit.leads else (self.fit.width,)
        return _State(
            step=step,
            coefficients=np.array(saved.coefficients),
            direction=np.array(saved.direction),
            free=np.array(saved.free, bool),
            scores=np.frombuffer(saved.scores).reshape(-1, rows),
            history=saved.history,
            earlier=[np.frombuffer(data).reshape(shape) for data in saved.earlier],
        )


def lead(fit: Fit, problem: Problem, step: int, counted: int) -> tuple[Solution, np.ndarray]:
    """Run the active party's side. Return its solution, and its baseline without partners."""
    parameters = fit.parameters
    progress = fit.context.progress
    passes = _Passes(fit, problem.penalty, problem, step, counted)
    state = passes.state
    x = fit.rounded_features()
    likelihood = problem.likelihood
    assert likelihood is not None
    penalty = min(parameters.reg_lambda / problem.total_weight, messages.MAX_PENALTY)

    def broadcast(message: Message) -> None:
        for channel in fit.context.peers("passive"):
            channel.send(message)

    while True:
        with progress.phase("scoring"):
            scores = _refit(fit, state, x, likelihood, penalty)
        loss = likelihood.loss(scores)
        progress.note(f"pass {passes.count}: loss {loss:.8g}")
        state.history.append({"train_loss": loss})
        if not penalty and likelihood.separates(scores):
            broadcast(messages.PassesDone("separable"))
            solution = passes.unfinished(separated=True)
            break
        residuals, _, information = likelihood.derivatives(scores)
        mean_information = float(information.mean())
        size = root_mean_square(residuals) or 1.0
        goal = Goal(residuals / size, information / mean_information, weighted=True)
        reweighting = messages.Reweighting(min(penalty / mean_information, messages.MAX_PENALTY))
        broadcast(reweighting)
        system = fit.system(fit.cross_products(reweighted=True), reweighting.penalty, goal)
        with progress.phase("solving"):
            factor = min(size / mean_information, _LARGEST)
            length, solved = passes.find_direction(system, factor)
            close = solved and length < _CLOSE
            if not close and passes.count >= parameters.max_passes:
                broadcast(messages.PassesDone("unfinished"))
                solution = passes.unfinished(separated=False)
                break
            broadcast(messages.PassesDone("converged") if close else messages.NextPass())
            if close and passes.take_last_step(system, factor):
                dispersion = likelihood.dispersion(scores, problem.freedom(fit.plan.features))
                scale = _error_scale(problem, dispersion, mean_information)
                errors = lead_errors(fit, system, state.free, passes.sizes, scale)
                solution = Solution(state.coefficients, state.free, True, state.history, errors)
                if dispersion is not None:
                    solution = replace(solution, dispersion=dispersion * problem.mean_weight)
                break
        passes.next_pass()
    start = np.append(np.zeros(fit.design.width), problem.centre)
    baseline = likelihood.fit(x, np.diag(fit.penalties(penalty)), start)
    return replace(solution, margins=scores + likelihood.offsets), baseline


def follow(fit: Fit, penalty: float, step: int, counted: int) -> Solution:
    """Run a passive party's side, and return its solution."""
    active = fit.context.peer("active")
    progress = fit.context.progress
    passes = _Passes(fit, penalty, None, step, counted)
    state = passes.state
    while True:
        if fit.width == passes.count:
            progress.warn(
                f"from pass {fit.width} on, the scores show {active.peer} every feature of this "
                "party, up to a linear map"
            )
        with progress.phase("scoring"):
            _offer_direction(fit, state, active)
        message = active.receive(messages.Reweighting, messages.PassesDone)
        if isinstance(message, messages.PassesDone):
            return passes.unfinished(separated=True)
        system = fit.system(fit.cross_products(reweighted=True), message.penalty, None)
        with progress.phase("solving"):
            passes.find_direction(system)
            verdict = active.receive(messages.NextPass, messages.PassesDone)
            if isinstance(verdict, messages.NextPass):
                allowed = passes.count < fit.parameters.max_passes
                active.require(allowed, "more passes than max_passes allows")
            elif verdict.outcome != "converged":
                return passes.unfinished(separated=False)
            elif passes.take_last_step(system):
                errors = follow_errors(fit, system, state.free, passes.sizes)
                return Solution(state.coefficients, state.free, True, errors=errors)
        passes.next_pass()


def _error_scale(
    problem: Problem, dispersion: float | None, mean_information: float
) -> messages.ErrorScale:
    """Return the factor on the errors that a system with weights of mean 1 gives.

    Where the `dispersion` is estimated, the size of the weights has no effect.
    """
    variance = 1 / problem.mean_weight if dispersion is None else dispersion
    return messages.ErrorScale(math.sqrt(variance / mean_information / len(problem.y)))


def _offer_direction(fit: Fit, state: _State, active: Channel) -> None:
    """Send the scores of our direction, and move to the blend that the active party chooses."""
    basis = np.array([state.coefficients, state.direction, *state.earlier])
    active.send(messages.PartialScores((fit.rounded_features() @ state.direction).tobytes()))
    if fit.parameters.reg_lambda:
        active.send(messages.PenaltyTerms((basis @ basis.T).tobytes()))
    factors = active.receive(messages.Blend).factors
    active.require(len(factors) == len(basis), "a blend of too few or many directions")
    state.coefficients = np.array(factors) @ basis
    if fit.parameters.log_linked:
        state.earlier.append(state.direction)


def _refit(
    fit: Fit, state: _State, x: np.ndarray, likelihood: Likelihood, penalty: float
) -> np.ndarray:
    """Move to the best own coefficients and blends of each partner's scores.

    Return the scores of all training rows.
    """
    partners = fit.context.peers("passive")
    size = 2 + len(state.earlier)  # of each blend
    newest = np.empty_like(state.scores)
    penalties = [np.diag(fit.penalties(penalty)[state.free])]
    for position, channel in enumerate(partners):
        data = channel.receive(messages.PartialScores).scores
        newest[position] = channel.array(data, "<f8", (len(x),), within=(-1e15, 1e15))
        if fit.parameters.reg_lambda:
            penalties.append(penalty * _receive_penalty_terms(channel, size))
        else:
            penalties.append(np.zeros((size, size)))
    bases = np.stack([state.scores, newest, *state.earlier], axis=2)  # (partners, rows, size)
    unchanged = np.eye(size)[0]
    start = np.append(state.coefficients[state.free], np.tile(unchanged, len(partners)))
    columns = np.hstack([x[:, state.free], *bases])
    best = likelihood.fit(columns, scipy.linalg.block_diag(*penalties), start)

    own_count = int(state.free.sum())
    state.coefficients[state.free] = best[:own_count]
    blends = best[own_count:].reshape(-1, size)
    for channel, blend in zip(partners, blends, strict=True):
        channel.send(messages.Blend(blend.tolist()))
    state.scores = np.array([basis @ blend for basis, blend in zip(bases, blends, strict=True)])
    if fit.parameters.log_linked:
        state.earlier.append(newest)
    return x @ state.coefficients + state.scores.sum(axis=0)


def _receive_penalty_terms(channel: Channel, size: int) -> np.ndarray:
    """Return the inner products of the vectors that a partner blends, of shape (size, size)."""
    data = channel.receive(messages.PenaltyTerms).products
    products = channel.array(data, "<f8", (size, size), within=(-1e30, 1e30))
    products = (products + products.T) / 2
    lengths = np.sqrt(np.maximum(np.abs(products.diagonal()), 1e-100))
    cosines = products / lengths / lengths[:, None]
    possible = np.linalg.eigvalsh(cosines).min() >= -_ROUNDING
    channel.require(possible, "impossible terms of the penalty")
    return products
