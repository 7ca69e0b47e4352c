"""Carrying a run from wherever its journal stands to a pause or an end."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from .._contracts.result import Result
from .._contracts.vault import IN_MEMORY, Vault
from .._definitions.definition import Definition
from .._definitions.targets import unwrapped
from .._definitions.tools import Tool
from .._errors import InvalidInput, RetinueError
from .._journal.inbox import Mail
from .._journal.places import MAIN, ROOT
from .._journal.values import describe
from .._messages import Usage
from .._registry.registry import Registry
from ..events import (
    Charge,
    Charged,
    Event,
    Input,
    RunEnded,
    RunPaused,
    RunResumed,
    RunStarted,
    Warned,
)
from .agent import detached
from .children.endings import enter_again, note_effects
from .children.threads import watch, work_on
from .dispatch import RUNNER
from .live import LIVE
from .work import takeover
from .work.active import ActiveRun
from .work.control import Halt, Suspended
from .work.journal import Journal
from .work.meter import unknown_bill
from .work.results import fault_of, live_result
from .work.seams import Effects
from .work.work import AnyWork, Work


def active_run(
    journal: Journal,
    registry: Registry,
    root: Definition | Tool,
    context: Any,
    overrides: dict[str, Any],
    *,
    deps: Any = None,
    approve: Callable[..., Any] | None = None,
    effects: Effects = LIVE,
    vault: Vault = IN_MEMORY,
) -> ActiveRun:
    return ActiveRun(
        journal,
        registry,
        unwrapped(root),
        context,
        overrides,
        deps,
        approve,
        runner=RUNNER,
        effects=effects,
        vault=vault,
    )


async def drive(run: ActiveRun, opening: Event | None, input: Input | None) -> Result[Any]:
    """Record the `opening`, work, and close. A failed run raises, with its result attached."""
    journal, root = run.journal, Work(run, ROOT, run.root)
    error: BaseException | None = None
    try:
        watch(root)
        had_failed = isinstance(opening, RunResumed) and run.state.status == "failed"
        if opening:
            journal.record(MAIN, opening)
        if had_failed and isinstance(run.root, Tool) and run.root.resumable and root.has_begun:
            enter_again(root)
        _write_off_lost_calls(run)
        if not isinstance(opening, RunStarted) or opening.seq > 1:
            await journal.commit()  # It brings what waits in the inbox.
        ending = None
        while ending is None or not await journal.close(ending):
            if not isinstance(ending, RunEnded) or ending.status == "completed":
                root = Work(run, ROOT, run.root) if ending else root
                ending, error = await _work_to_a_stop(run, root, input)
            if journal.mail and isinstance(ending, RunEnded):
                takeover.is_taken_over(journal)  # One that came too late for this run still holds.
            if isinstance(ending, RunEnded) and ending.status != "completed":
                note_effects(journal)
            if run.abandoned and isinstance(ending, RunPaused):
                await journal.abandon()
                break
    except Halt as halt:  # The store failed, so the run stays as it was last stored.
        error = halt.error
        await journal.abandon()
    result = live_result(run)
    if isinstance(error, RetinueError):
        error.result, result.error = result, error
    if error is not None:
        raise error
    return result


async def _work_to_a_stop(
    run: ActiveRun, root: AnyWork, input: Input | None
) -> tuple[Event, BaseException | None]:
    run.task = task = asyncio.current_task()
    try:
        return await _work_until_it_waits(run, root, input), None
    except asyncio.CancelledError as cancellation:
        run.abandoned |= run.unattended and not run.cancelled
        if not (run.cancelled or run.abandoned):
            return RunEnded(status="cancelled"), cancellation  # The caller's own is passed on.
        if task:
            task.uncancel()
        return RunEnded(status="cancelled") if run.cancelled else RunPaused(), None
    except (Halt, Exception) as failure:
        error = failure.error if isinstance(failure, Halt) else failure
        if not isinstance(error, RetinueError):
            error = RetinueError(f"an unexpected error ended the run: {describe(failure)}")
            error.__cause__ = failure
        return RunEnded(status="failed", error=fault_of(error)), error
    finally:
        run.task = None


async def _work_until_it_waits(run: ActiveRun, root: AnyWork, input: Input | None) -> Event:
    journal = run.journal
    answered, began = set(journal.mail), journal.now()
    if run.cancelled or any(mail.action == "cancel" for mail in journal.mail.values()):
        return RunEnded(status="cancelled")
    with suppress(Suspended):
        if home := run.state.start.home:
            await detached.work_on(root, home)
        elif input is None and not root.has_begun:
            raise InvalidInput(
                "the run stopped before its input passed the guardrails. Run it again."
            )
        else:
            await work_on(root, input)
        return RunEnded(status="completed")
    if any(p.id in journal.mail and p.id not in answered for p in journal.state.pending()):
        return await _work_until_it_waits(run, Work(run, ROOT, run.root), input)
    if not root.must_stop():
        await _withdraw_unreached_waits(journal, began)
    return RunPaused(pending=tuple(journal.state.pending()))


async def _withdraw_unreached_waits(journal: Journal, began: float) -> None:
    """One that was over when this pass began, and that nothing took, would keep the run due."""
    for wait in journal.state.waits():
        if wait.pending.id not in journal.mail:
            over_at = await journal.over_at(wait.pending)
            if over_at is None or over_at >= began:
                continue
            if wait.pending.kind in ("approval", "client_tool"):  # Anew, it has a new deadline.
                await journal.post(Mail(key=wait.pending.id, run=journal.run_id, action="expire"))
            else:
                journal.withdraw(wait)


def _write_off_lost_calls(run: ActiveRun) -> None:
    """A call that was under way in a crash may have been billed, so its worst case still counts."""
    for seq, lost in list(run.state.reserved.items()):
        charge = Charge(
            model=lost.model,
            usage=Usage(),
            usd=Decimal(0),
            held=lost.usd,
            reservation=seq,
            estimated=True,
        )
        run.journal.record(lost.thread, Charged(charge=charge))
        if lost.usd:
            run.journal.record(lost.thread, Warned(text=unknown_bill(charge)))
