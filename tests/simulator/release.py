"""From a program to retinue's own definitions, as first written or as a deploy has changed them."""

from retinue import Agent, Dialogue, Handler, Limits, Retry, Side, Subagent
from tests.simulator.acts import act_tool, client_tool
from tests.simulator.callbacks import guards_of, hooks_of
from tests.simulator.diary import Diary
from tests.simulator.errands import errand_function, errand_tool
from tests.simulator.model import MAX_TOKENS, Follower, Judge, ticket_of_turn
from tests.simulator.pipelines import Pipelines
from tests.simulator.program import Act, Bot, Client, Errand, Flow, Talk
from tests.simulator.world import job_of

OPTIONS = {"max_tokens": MAX_TOKENS}


class Release:
    def __init__(self, world, *deploys):
        self.world, self.deploys = world, deploys
        self.root = self.build(world.case.root)

    def changes(self, node, change):
        return any((each.node, each.change) == (node.name, change) for each in self.deploys)

    def name_of(self, node):
        return f"{node.name}_v2" if self.changes(node, "rename") else node.name

    def build(self, node):
        match node:
            case Act():
                return act_tool(self.world, node, self.name_of(node), self.judge)
            case Client():
                return client_tool(node, self.name_of(node))
            case Errand():
                return errand_tool(self.world, node, self.name_of(node), self.targets_of(node))
            case Bot():
                return self.agent(node, node)
            case Talk():
                return self.dialogue(node)
            case Flow():
                return Pipelines(self).pipeline(node)

    def targets_of(self, errand):
        return {child.name: self.build(child) for child in errand.children}

    async def judge(self, node, ctx, ticket):
        judge = Agent(name="judge", model=Judge(self.world, node), options=OPTIONS)
        verdict = (await ctx.run(judge, ticket)).output
        self.world.require(verdict == "fine", "every result reaches its call", f"judge: {verdict}")

    # Agents

    def agent(self, bot, speaks_for):
        world, asked = self.world, [node for step in bot.steps for node in step]
        lasting = [node for node in asked if getattr(node, "link", "tool") != "tool"]
        model, other_model = (Follower(world, bot, speaks_for, self.name_of) for _ in range(2))
        other_model.name += "-other"

        async def retry_children(failure):
            job = job_of(failure.tool, failure.arguments or {})
            if failure.attempt == 1 and isinstance(world.nodes.get(job.name), Bot | Talk | Flow):
                world.hears_of_failure(job, failure.message)
                world.asked_again.add(job)
                return Retry()

        return Agent(
            name=self.name_of(bot),
            model=model,
            options=OPTIONS,
            tools=[self.build(node) for node in asked if node not in lasting],
            subagents=[Subagent(self.build(n), blocking=n.link == "subagent") for n in lasting],
            handoffs=[self.agent(bot.handoff, speaks_for)] if bot.handoff else [],
            limits=Limits(steps=40, depth=10, usd=bot.usd, seconds=bot.seconds),
            state=Diary if world.case.state else None,
            guardrails=guards_of(world, bot, self.judge),
            hooks=hooks_of(world, bot, other_model),
            on_tool_error=retry_children if bot.retries else "tell_model",
        )

    # Dialogues

    def dialogue(self, talk):
        a, b = (self.side(node) for node in talk.sides)
        return Dialogue(
            name=self.name_of(talk),
            a=a,
            b=b,
            max_session_turns=talk.turns,
            expose_as_tool=True,
            tool_description="Talk it over.",
            limits=Limits(depth=10),
        )

    def side(self, node):
        if isinstance(node, Bot):
            return Side(self.build(node))
        targets = self.targets_of(node)
        function = errand_function(self.world, node, targets)

        async def on_loop(message, ctx):
            return await function(ctx, ticket_of_turn(message))

        def in_thread(message, ctx):
            return function(ctx, ticket_of_turn(message))

        on_loop.__name__ = in_thread.__name__ = node.name
        lasting = [child for child in node.children if getattr(child, "link", "") == "subagent"]
        return Handler(
            in_thread if node.sync else on_loop,
            subagents=[Subagent(targets[child.name]) for child in lasting],
            idempotent=node.kind != "plain",
        )
