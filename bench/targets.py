"""Measure each figure that has a target, beside the first release, and print the tables.

    python bench/targets.py --first FOLDER-OR-COMMIT [--only PART ...] [--samples 5]

Each release is installed in an environment of its own, with the same pinned dependencies.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from compare import FLOOR, environment, install, markdown, shown
from measure import TEN_TIMES, WORKLOADS, Workload, allow_connections, sample, wire

ROOT = Path(__file__).resolve().parent.parent
CALLS = Workload("durable", "steps-201")

Report = dict[str, Any]


class Row(NamedTuple):
    """`ours` over `other` is to be at most `most`. With no `other`, `ours` itself is."""

    label: str
    ours: list[float]
    other: list[float] | None = None
    other_name: str = ""
    most: float = math.inf
    least: float = 0
    first: list[float] | None = None


class Bench(NamedTuple):
    ours: Path
    first: Path
    base_url: str
    samples: int

    def in_rounds(self, takers: list[Callable[[], Report]], rounds: int) -> list[list[Report]]:
        """Each round samples every system, and in another order, so that none is always first."""
        taken: list[list[Report]] = [[] for _ in takers]
        for round in range(rounds):
            for n in range(len(takers)):
                turn = (round + n) % len(takers)
                taken[turn].append(report := takers[turn]())
                if fault := report.get("error") or report.get("failures"):
                    sys.exit(f"a sample failed: {fault}")
        return taken

    def sampler(self, python: Path, system: str, workload: Workload) -> Callable[[], Report]:
        return lambda: sample(python, system, self.base_url, workload)

    def three_ways(self, workload: Workload, rounds: int) -> list[list[Report]]:
        systems = (self.ours, "retinue"), (self.first, "retinue"), (install(FLOOR), FLOOR)
        return self.in_rounds([self.sampler(*each, workload) for each in systems], rounds)

    def both_releases(self, *command: str, rounds: int) -> list[list[Report]]:
        return self.in_rounds([script(each, *command) for each in (self.ours, self.first)], rounds)


def script(python: Path, *command: str) -> Callable[[], Report]:
    def take() -> Report:
        done = subprocess.run([python, *command], cwd=ROOT, stdout=subprocess.PIPE, check=True)
        return dict(json.loads(done.stdout))

    return take


def figures(figure: str, *taken: list[Report]) -> list[list[float]]:
    return [[report[figure] for report in reports] for reports in taken]


def beside_the_floor(
    workload: str, figure: str, label: str, most: float, *, is_step: bool = False
) -> Callable[[Bench], Iterator[Row]]:
    def rows(bench: Bench) -> Iterator[Row]:
        ours, first, floor = figures(figure, *bench.three_ways(WORKLOADS[workload], bench.samples))
        yield Row(label, ours, floor, "the floor", most, first=first)
        if is_step:
            yield Row("The same", ours, first, "the first release", 1.05, first=first)

    return rows


def ten_thousand(bench: Bench) -> Iterator[Row]:
    taken = bench.three_ways(TEN_TIMES["concurrent-10000"], few(bench))
    ours, first, floor = figures("cpu_s", *taken)
    yield Row("10,000 concurrent runs, s", ours, floor, "the floor", 1.5, first=first)
    ours, first, _ = figures("rss_mb", *taken)
    yield Row("10,000 concurrent runs, MB", ours, most=250, first=first)


def calls(bench: Bench) -> Iterator[Row]:
    systems = (bench.ours, "retinue_calls"), (environment("dbos", "dbos"), "dbos_calls")
    taken = bench.in_rounds([bench.sampler(*each, CALLS) for each in systems], bench.samples)
    ours, dbos = figures("cpu_ms_per_step", *taken)
    yield Row("A recorded idempotent call, ms", ours, dbos, "a DBOS step", 1 / 8)


def resume(bench: Bench) -> Iterator[Row]:
    taken = bench.in_rounds([script(bench.ours, "bench/resume.py")], bench.samples)
    [ours] = figures("wall_s", *taken)
    yield Row("Resuming 10,000 recorded calls, s of wall time", ours, most=2)


def queued(bench: Bench) -> Iterator[Row]:
    taken = bench.both_releases("-m", "bench.fleet", "budget", rounds=few(bench))
    ours, first = figures("cpu_ms", *taken)
    yield Row("A queued run on PostgreSQL, ms", ours, first, "the first release", 0.5, first=first)
    ours, first = figures("throughput_kept", *taken)
    yield Row("Share of the throughput on one budget", ours, least=0.8, first=first)


def served(bench: Bench) -> Iterator[Row]:
    ours, first = figures("cpu_seconds", *bench.both_releases("bench/serving.py", rounds=1))
    label = "1,000 streamed runs on one server, s"
    yield Row(label, ours, first, "the first release", 0.5, first=first)


def few(bench: Bench) -> int:
    """The rounds of a workload whose samples are long."""
    return math.ceil(bench.samples / 5)


PARTS = {
    "cold": beside_the_floor("cold", "cpu_s", "Cold start, s", 2),
    "warm": beside_the_floor("warm", "cpu_ms_per_run", "A warm 3-step run, ms", 1.5),
    "step": beside_the_floor(
        "steps-400", "cpu_ms_per_step", "A step at 400 steps, ms", 1.5, is_step=True
    ),
    "delta": beside_the_floor("stream", "cpu_us_per_delta", "A delta in a burst, µs", 2.5),
    "concurrent": beside_the_floor("concurrent", "cpu_s", "1,000 concurrent runs, s", 1.5),
    "durable": beside_the_floor(
        "durable-100", "cpu_ms_per_step", "A durable step, ms", 3, is_step=True
    ),
    "ten-thousand": ten_thousand,
    "calls": calls,
    "resume": resume,
    "queued": queued,
    "served": served,
}


def cells(row: Row) -> list[str]:
    """A ratio is the median of each round's own, since the machine's pace drifts between rounds."""
    pairs = zip(row.ours, row.other or [1.0] * len(row.ours), strict=True)
    reached = statistics.median(ours / other for ours, other in pairs)
    limit = f"at least {row.least:g}" if row.least else f"at most {row.most:g}"
    medians = [each and statistics.median(each) for each in (row.first, row.ours, row.other)]
    first, ours, other = map(shown, medians)
    beside = f"{row.other_name}: {other}" if row.other else "-"
    times = " ×" * bool(row.other)
    verdict = "met" if row.least <= reached <= row.most else "**missed**"
    return [row.label, first, ours, beside, shown(reached) + times, limit + times, verdict]


def release(name: str, source: str) -> Path:
    """`source` is a folder, or a commit of this repository."""
    is_folder = Path(source).is_dir()
    address = Path(source).resolve().as_uri() if is_folder else f"git+{ROOT.as_uri()}@{source}"
    pinned = "--constraint", str(ROOT / "constraints.txt"), "--reinstall-package", "retinue"
    # The fleet's benchmark borrows its PostgreSQL server from the tests.
    return environment(name, *pinned, f"retinue[server,postgres] @ {address}", "pytest")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure each figure that has a target.")
    parser.add_argument("--first", required=True, help="the first release: a folder or a commit")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--samples", type=int, default=5, help="rounds; a fifth for long workloads")
    args = parser.parse_args()
    ours, first = release("current", str(ROOT)), release("first", args.first)
    allow_connections()
    head = ["CPU, unless stated", "First release", "Now", "Beside", "Reached", "Target", ""]
    print(markdown([head, ["---", "--:", "--:", "---", "--:", "---", "---"]]), flush=True)
    with wire() as base_url:
        for part in args.only:
            rows = PARTS[part](Bench(ours, first, base_url, args.samples))
            print(markdown([cells(row) for row in rows]), flush=True)
    print(f"\nLoad average over five minutes: {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    main()
