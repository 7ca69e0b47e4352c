"""A model that follows its agent's steps, checks what it is told, and keeps the true bill."""

import asyncio
import re
from collections import Counter
from decimal import Decimal

from retinue import Capabilities, Message, ModelError, Price, Reply, ToolCall, Usage
from tests.simulator import background
from tests.simulator.program import Act, Bot, Client, Errand, Job
from tests.simulator.world import Bill, job_of

MAX_TOKENS = 400
PRICE = Price(input=1, output=20)  # A call costs up to a cent.

REQUEST = re.compile(r"(done \w+ for )?r\d[\d.]*")
REPORT = re.compile(r'\[Instance "(\S+)" of subagent (\S+) (answered|failed)\]\n(.*)', re.DOTALL)


def ticket_of_turn(heard):
    """A dialogue's side hears the dialogue's ticket first, and then the other side's answers."""
    ticket = heard.split()[-1]
    if ticket == heard:
        return f"{ticket}.1"
    stem, _, turn = ticket.rpartition(".")
    return f"{stem}.{int(turn) + 1}"


def _is_request(message):
    return message.role == "user" and REQUEST.fullmatch(message.text)


class Provider:
    capabilities, price = Capabilities(), PRICE

    def __init__(self, world, node):
        self.world, self.node, self.name = world, node, f"model-{node.name}"

    async def generate(self, request, on_delta=None):
        world, name, messages = self.world, self.node.name, list(request.messages)
        start = max(n for n, m in enumerate(messages) if _is_request(m))
        job = Job(name, self.ticket_in(messages[start].text))
        mishap = self.mishap(job)
        world.works(job, f"{self.name} is asked {mishap}")
        parts = self.reply(job, messages[start + 1 :])
        world.counts["unanswered model calls"] += 1
        if mishap in ("busy", "down"):
            await asyncio.sleep(world.delay(name))
            world.counts["unanswered model calls"] -= 1
            raise ModelError(mishap, kind="passing" if mishap == "busy" else "final")

        most = request.options.get("max_tokens", MAX_TOKENS)
        output = world.dice(name).choice([20, most // 2, most, most])
        usage = Usage(input_tokens=10 * len(messages), output_tokens=output)
        usd = Decimal(usage.input_tokens * PRICE.input + output * PRICE.output) / 1_000_000
        world.bills.append(Bill(self.payer(job), usd))
        await asyncio.sleep(1.5 if mishap == "slow" else world.delay(name))
        if mishap == "cut":
            raise ModelError("the connection broke.", kind="passing", accepted=True)
        world.counts["unanswered model calls"] -= 1
        finish = "stop" if isinstance(parts[0], str) else "tool_calls"
        return Reply(message=Message.assistant(*parts), usage=usage, finish=finish)

    def ticket_in(self, request):
        return request

    def payer(self, job):
        """An outcome is answered under the cap of the input that led to it, which may be older."""
        is_unsure = self.world.case.runs > 1 and background.is_answering(self.world, job)
        return job._replace(ticket="r0") if is_unsure else job

    def mishap(self, job):
        return ""

    def reply(self, job, since):
        raise NotImplementedError


class Judge(Provider):
    """The model that a node's guard or approval rule asks."""

    def reply(self, job, since):
        return ["fine"]


class Follower(Provider):
    """`speaks_for` is the agent that was asked, which may have handed off to this one."""

    def __init__(self, world, bot, speaks_for, name_of):
        super().__init__(world, bot)
        self.speaks_for, self.name_of = speaks_for, name_of

    def ticket_in(self, request):
        return ticket_of_turn(request) if self.node.name in self.world.sides else request

    def mishap(self, job):
        self.world.counts[job] += 1
        mishap = "".join(self.node.calls[self.world.counts[job] - 1 :][:1])
        has_time_limit = any(getattr(node, "seconds", 0) for node in self.world.nodes.values())
        may_not_retry = has_time_limit or len(self.node.calls) > 2
        if mishap == "down" or (mishap and may_not_retry):
            self.world.excuse(job)
        return mishap

    def reply(self, job, since):
        results = self._checked_results(job.ticket, since)
        self._check_reports(since)
        if self.speaks_for is self.world.case.root and background.is_answering(self.world, job):
            return [self.speaks_for.answer(job.ticket)]
        for step in self.node.steps:
            jobs = [(node, each) for node in step for each in node.jobs(job.ticket)]
            if calls := [self._call(*j) for j in jobs if self._is_wanted(*j, results.get(j[1]))]:
                return calls
        if self.node.handoff:
            handoff = f"transfer_to_{self.name_of(self.node.handoff)}"
            if all(call.name != handoff for message in since for call in message.tool_calls):
                return [ToolCall(name=handoff, arguments={})]
        return [self.speaks_for.answer(job.ticket)]

    def _call(self, node, job):
        if isinstance(node, Act | Errand | Client):
            arguments = {"ticket": job.ticket}
        elif isinstance(node, Bot) and node.link != "tool":
            instance = job.ticket if node.link == "background" else "one"
            arguments = {"input": job.ticket, "instance": instance}
        else:
            arguments = {"input": job.ticket}
        return ToolCall(name=self.name_of(node), arguments=arguments)

    def _is_wanted(self, node, job, results):
        if not results:
            return True
        [result, *later] = results
        if later or not result.is_error or not self.node.insists:
            return False
        if isinstance(node, Act):  # A plain tool's repeat is the model's own choice.
            self.world.histories[job].permits += not (node.once or node.approval)
        elif "effect" in result.text:
            return False
        self.world.asked_again.add(job)
        return True

    def _checked_results(self, ticket, since):
        world, by_job = self.world, {}
        calls = {call.id: call for message in since for call in message.tool_calls}
        results = [result for message in since for result in message.tool_results]
        world.require(
            Counter(result.call_id for result in results) == Counter(list(calls)),
            "every result reaches its call",
            f"{self.name} sees the calls {list(calls)}, and the results {results}",
        )
        for result in results:
            call = calls[result.call_id]
            job = job_of(call.name, call.arguments or {"ticket": ticket})  # A block drops them.
            if job.name not in world.nodes:
                continue
            by_job.setdefault(job, []).append(result)
            if result.text.startswith("Interrupted"):
                if not world.is_repeated(job):  # It was cut off as its agent failed or was stopped.
                    agent = Job(self.speaks_for.name, ticket)
                    world.hears_of_failure(agent, f"{result.text} {world.stored_ends(agent.run)}")
                world.excuse(job)
            elif result.is_error:
                world.hears_of_failure(job, result.text)
            elif background.is_under_way(result):
                world.outcomes_due.add(job)
            elif getattr(world.nodes[job.name], "link", "") == "background":
                # A process that thaws may send a request that its successor has long passed.
                if not (world.totals["freeze"] and job in world.reported):
                    world.reports_due.add(job)
            else:
                world.receives(job, result.text)
        return by_job

    def _check_reports(self, since):
        world, heard = self.world, set()
        for report in filter(None, (REPORT.match(m.text) for m in since if m.role == "user")):
            job = job_of(report[2], {"ticket": report[1]})
            is_new = job not in heard or job in world.asked_again
            world.require(is_new, "every result reaches its call", f"{job} reported twice")
            heard.add(job)
            world.reports_due.discard(job)
            world.reported.add(job)
            if world.is_repeated(job) and f'in agent "{self.speaks_for.name}' in report[4]:
                world.excuse(job)  # It was ended as its agent failed.
            check = world.receives if report[3] == "answered" else world.hears_of_failure
            check(job, report[4])
