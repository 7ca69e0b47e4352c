"""From a `Flow` to a pipeline. Small steps of the simulator's own stand between its stages.

`ticket` is the key at which the stages find theirs: in a map or a loop, each round has its own.
"""

from dataclasses import replace
from typing import Any

from retinue import Condition, Limits, Loop, Map, Node, Parallel, Pipeline, Wait, select, tool
from tests.simulator import waits
from tests.simulator.program import Act, Choice, Client, Errand, Fork, Job, Nap, Repeat, Signal

# What a deploy can do to a stage. To rename its tool or agent is to retarget it.
CHANGES = ("rename", "rename_stage", "insert_before", "move_first", "remove")


@tool(idempotent=True)
async def _facts() -> dict:
    """What a pipeline's conditions read."""
    return {"true": "yes", "false": "no"}


@tool(idempotent=True)
def _template(ticket: str, a: Any = None, b: Any = None, c: Any = None, d: Any = None) -> Any:
    """Check or prepare a stage."""


def _step(name, function, **keys):
    async def call(**arguments):
        return function(**{parameter: arguments.get(parameter) for parameter in keys})

    return Node(name, replace(_template, function=call), arguments=keys)


class Pipelines:
    def __init__(self, release):
        self.release, self.world, self.changes = release, release.world, release.changes

    def pipeline(self, flow):
        return Pipeline(
            name=self.release.name_of(flow),
            nodes=[Node("facts", _facts), *self.body(flow, "user_message")],
            limits=Limits(depth=10, usd=flow.usd),
        )

    def body(self, whole, ticket):
        """Its stages, and a last node that checks the results of the first few."""
        joined = dict(zip("abcd", self.taken(whole.stages), strict=False))

        def join(ticket, **results):
            for parameter, node in joined.items():
                if results[parameter] is None and ("remove", node.name) in self.world.deployed:
                    continue  # The input was recorded by a release that lacked the node.
                self.world.receives(Job(node.name, ticket), str(results[parameter]))
            return whole.answer(ticket)

        keys = {parameter: self.key_of(node) for parameter, node in joined.items()}
        last = _step(f"{whole.name}_end", join, ticket=ticket, **keys)
        return [*self.stages(whole.stages, ticket), last]

    def key_of(self, node):
        return f"{node.name}_v2" if self.changes(node, "rename_stage") else node.name

    def taken(self, stages):
        for node in stages:
            match node:
                case _ if self.changes(node, "remove"):
                    pass
                case Choice():
                    yield from self.taken(node.then if node.holds else node.otherwise)
                case Fork():
                    yield from self.taken(node.branches)
                case _:
                    yield node

    def groups(self, nodes, ticket):
        """The stages that each node becomes."""
        groups = []
        for node in nodes:
            if self.changes(node, "insert_before"):
                groups.append([Node("inserted", _facts)])
            if not self.changes(node, "remove"):
                place = 0 if self.changes(node, "move_first") else len(groups)
                groups.insert(place, self.group(node, ticket))
        return groups

    def stages(self, nodes, ticket):
        return [stage for group in self.groups(nodes, ticket) for stage in group]

    def group(self, node, ticket):
        name, filler = self.key_of(node), [Node(f"{node.name}_empty", _facts)]
        match node:
            case Choice():
                key = "facts.true" if node.holds else "facts.false"
                cases = {"yes": self.stages(node.then, ticket) or filler}
                return [Condition(key, cases=cases, default=self.stages(node.otherwise, ticket))]
            case Fork():
                return [Parallel(self.groups(node.branches, ticket) or filler)]
            case Repeat():
                return (self.map if node.at_once else self.loop)(node, name, ticket)
            case Nap() | Signal():
                return self.wait(node, name, ticket)
            case Act() | Errand() | Client():
                return [Node(name, self.release.build(node), arguments={"ticket": ticket})]
        return [Node(name, self.release.build(node), select=[select.key(ticket)])]

    def map(self, repeat, name, ticket):
        def tickets(ticket):
            self.world.works(Job(repeat.name, ticket), "begins")
            return [f"{ticket}.{n + 1}" for n in range(repeat.rounds)]

        def check(ticket, a):
            is_right = a == [repeat.answer(f"{ticket}.{n + 1}") for n in range(repeat.rounds)]
            self.world.require(is_right, "every result reaches its call", f"{name} gave {a}")
            return repeat.answer(ticket)

        own = f"{repeat.name}_ticket"
        nodes = [_step(own, lambda ticket: ticket, ticket="item"), *self.body(repeat, own)]
        return [
            _step(f"{repeat.name}_items", tickets, ticket=ticket),
            Map(
                f"{name}_all", over=f"{repeat.name}_items", nodes=nodes, concurrency=repeat.at_once
            ),
            _step(name, check, ticket=ticket, a=f"{name}_all"),
        ]

    def loop(self, repeat, name, ticket):
        def next_ticket(ticket, a):
            self.world.works(Job(repeat.name, ticket), "goes round")
            stem, _, last = (a or "").rpartition(".")  # It may be of an outer loop's last round.
            return f"{ticket}.{int(last) + 1 if stem.endswith(f' {ticket}') else 1}"

        def check(ticket, a):
            self.world.receives(Job(repeat.name, f"{ticket}.{repeat.rounds}"), a)
            return repeat.answer(ticket)

        own, end, over = (f"{repeat.name}_{part}" for part in ("ticket", "end", "over"))
        nodes = [
            _step(own, next_ticket, ticket=ticket, a=end),
            *self.body(repeat, own),
            _step(over, lambda ticket: ticket.endswith(f".{repeat.rounds}"), ticket=own),
        ]
        return [
            Loop(f"{name}_all", nodes=nodes, until=over),
            _step(name, check, ticket=ticket, a=end),
        ]

    def wait(self, node, name, ticket):
        def begin(ticket):
            waits.begin(self.world, node, Job(node.name, ticket))

        def end(ticket, a):
            job = Job(node.name, ticket)
            return waits.end(self.world, node, job, a if isinstance(node, Signal) else None)

        if isinstance(node, Signal):
            wait = Wait(f"{name}_wait", signal=f"{node.name}:{{{ticket}}}", seconds=node.timeout)
        else:
            wait = Wait(f"{name}_wait", seconds=node.seconds)
        return [
            _step(f"{node.name}_begin", begin, ticket=ticket),
            wait,
            _step(name, end, ticket=ticket, a=wait.name),
        ]
