"""The budget of a real party, which applies both a model's own limits and an agent's grant."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from parties.core.budget import Budget, Resource
from parties.core.limits import Limits
from vfl.store.folder import RunFolder
from vfl.store.retries import RetryAllowance
from vfl.store.scored import CountAhead
from vfl.store.usage import UsageRecord


class StoredBudget(Budget):
    """A budget that writes each charge to the model's counters and, in an agent, to the ledger.

    A charge that either of them refuses is recorded in neither.

    folder, run, limits: The model whose counters are charged, and the limits on them.
    usage: The job's record in the ledger, if the party is an agent.
    retries: The retry allowance, if the task repeats work after a lost link. Without one, every
        charge is paid in full.
    step: Returns the checkpoint step from which the current work started.
    """

    def __init__(
        self,
        folder: RunFolder,
        run: str,
        limits: Limits,
        usage: UsageRecord | None = None,
        retries: RetryAllowance | None = None,
        step: Callable[[], int] = lambda: 0,
    ) -> None:
        # Trees have no counter, because only a grant limits them.
        self._counters = {
            "scored": folder.scored(run, limits.max_scored),
            "lookups": folder.looked_up(run, limits.max_lookups),
        }
        self._ahead: dict[str, CountAhead] = {}  # stand-ins for the counters
        self._run = run
        self._usage = usage
        if usage is not None and run:
            usage.run = run  # the job answers with this model from now on
        self._retries = retries
        self._step = step

    def charge(self, resource: Resource, count: int) -> None:
        if self._retries is None:
            self._pay(resource, count)
        else:
            self._retries.charge((resource, self._step()), count, partial(self._pay, resource))

    @contextmanager
    def counting_ahead(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._ahead.clear)
            for resource, counter in self._counters.items():
                self._ahead[resource] = stack.enter_context(closing(CountAhead(counter)))
            yield

    def charge_run(self) -> None:
        if self._usage is not None:
            self._usage.pay_fee()

    def is_limited(self, resource: Resource) -> bool:
        return self._usage is not None and self._usage.is_limited(resource)

    def reserve(self, resource: Resource, count: int) -> None:
        if self._usage is not None:  # only a grant is shared with other jobs
            self._usage.reserve(resource, count)

    def note_input(self, topic: str, value: object) -> None:
        if self._retries is not None:
            self._retries.note_input(topic, value)

    def _pay(self, resource: Resource, amount: float) -> None:
        def add_to_counter() -> None:
            if counter := self._ahead.get(resource) or self._counters.get(resource):
                counter.add(int(amount))

        if self._usage is None:
            add_to_counter()
        else:
            self._usage.spend(resource, amount, also=add_to_counter, run=self._run)
