"""Which recorded child is which errand's, when a function is entered again.

1. An errand with a key finds the child with that key.
2. Otherwise the nth equal request finds the nth child with that target and input.
3. Failing that, `ctx.run` takes the unclaimed child at its position, if the target is the same.
   That is for a request with the time in it, so it ends once any errand has been found elsewhere.
   If only the target differs and that child is unfinished, a deploy has changed it: the run stops.
"""

from collections import defaultdict, deque

from ..._definitions.definition import Definition
from ..._errors import InvalidInput, ReplayDiverged
from ..._journal import places
from ..._journal.state import Call, Task
from ..._journal.values import as_text
from ...events import Input
from ..checks.guards import input_guards
from ..work.control import Halt
from ..work.work import AnyWork, Waiter
from .errands import Errand, digest_of

MAX_SHOWN = 200


class Claims:
    def __init__(self, work: AnyWork, call: Call) -> None:
        self.work, self.call = work, call
        self.recorded: dict[int, Task] = {}  # by number
        for task in call.children[call.first_filed :]:
            if places.is_errand(task.start.cause):
                self.recorded[places.number_of(task.start.cause)] = task
        self.by_key: dict[str, int] = {}
        self.by_input: dict[tuple[str, str], deque[int]] = defaultdict(deque)
        for number, task in sorted(self.recorded.items()):
            start = task.start
            if start.key is not None:
                self.by_key[start.key] = number
            else:  # The first release recorded no digest.
                self.by_input[start.target, start.digest or digest_of(start.input)].append(number)
        self.keys: set[str] = set()
        self.claimed: set[int] = set()
        self.position, self.highest = 0, max(self.recorded, default=0)
        self.has_moved = False

    def claim(self, errand: Errand) -> tuple[places.Place, Task | None]:
        """The errand's place, and what is recorded there."""
        if errand.key in self.keys:
            raise InvalidInput(
                f'the key "{errand.key}" is used twice in one call of "{self.call.name}". '
                "Give each call its own, such as one with the loop's item in it."
            )
        if errand.key is not None:
            self.keys.add(errand.key)
        self.position += 1
        number = self._by_key(errand) or self._by_input(errand)
        self.has_moved |= number not in (None, self.position)
        number = number or self._by_position(errand) or self._unused()
        self.claimed.add(number)
        self.highest = max(self.highest, number)
        if task := self.recorded.get(number):
            return places.Place(task.start.thread, task.start.cause), task
        thread, cause = places.of_errand(self.work.id, self.call.id, self.call.filed_under, number)
        return places.Place(errand.lasting_thread or thread, cause), None

    def unclaimed(self) -> list[Task]:
        return [task for number, task in self.recorded.items() if number not in self.claimed]

    def _by_key(self, errand: Errand) -> int | None:
        if errand.key is None or (number := self.by_key.get(errand.key)) is None:
            return None
        start = self.recorded[number].start
        is_wait = isinstance(errand.target, Waiter)
        if start.target != errand.target.name or is_wait != (start.kind == "wait"):
            raise self._diverged(
                f'used the key "{errand.key}" for "{start.target}", and now uses it for '
                f'"{errand.target.name}". Put that back, or give the new call a key of its own'
            )
        if start.digest != errand.digest:
            self.work.warn(
                f'"{self.call.name}" gives "{errand.key}" other arguments than at first. '
                "The recorded call stands."
            )
        return number

    def _by_input(self, errand: Errand) -> int | None:
        """An errand with a key looks here too, since a deploy may have added the key."""
        if not (equal := self.by_input.get((errand.target.name, errand.digest))):
            return None
        if (number := equal.popleft()) in self.claimed:
            raise self._diverged(
                f'asks "{errand.target.name}" for an input whose child it has already taken for '
                "another. Give each ctx.run a key=, or ask in the same order each time"
            )
        return number

    def _by_position(self, errand: Errand) -> int | None:
        task = self.recorded.get(self.position)
        if self.has_moved or errand.key is not None or not isinstance(errand.target, Definition):
            return None
        if not task or self.position in self.claimed or task.start.key is not None:
            return None
        if (task.start.kind, task.start.target) != (errand.target.kind, errand.target.name):
            self._mind_renaming(errand, task)
            return None
        guarded = input_guards(self.work.run.registry, errand.target)
        now = "another input, which no guard has seen" if guarded else _shown(errand.input)
        self.work.warn(
            f'"{self.call.name}" first asked "{errand.target.name}" for '
            f"{_shown(task.start.input)}, and now for {now}. The first stands. "
            "Give ctx.run a key= to say which is which."
        )
        return self.position

    def _mind_renaming(self, errand: Errand, task: Task) -> None:
        """Another target with the same input may be the same under a new name, and act again."""
        if task.dropped or (task.start.digest or digest_of(task.start.input)) != errand.digest:
            return
        change = f'first asked "{task.start.target}" for what it now asks of "{errand.target.name}"'
        if task.outcome is None:
            raise self._diverged(f"{change}. Put that back, or give each ctx.run a key=")
        if any(each.acted for each in task.family()):
            self.work.warn(
                f'"{self.call.name}" {change}, which begins anew. If that is a new name, its '
                "calls are repeated. Give ctx.run a key= to say which is which."
            )

    def _unused(self) -> int:
        is_free = self.position not in self.recorded and self.position not in self.claimed
        return self.position if is_free else self.highest + 1

    def _diverged(self, fault: str) -> Halt:
        run_id = self.work.journal.run_id
        return Halt(ReplayDiverged(f'"{self.call.name}" {fault}. Then resume run {run_id}.'))


def _shown(input: Input) -> str:
    return repr((input.message.text if input.message else as_text(input.values))[:MAX_SHOWN])
