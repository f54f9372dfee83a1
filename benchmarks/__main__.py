"""Times minos-bridge beside its peers: `python -m benchmarks [SECTION ...] [--write]`."""

import argparse
import asyncio
import compileall
from contextlib import AsyncExitStack

import minos_bridge

from . import gateway, goals, report, startup, stub, wide
from .contenders import Bench
from .timing import Timer

GOALS = ("calls", "crossings", "startup", "gateway")
SECTIONS = (*GOALS, "sizes", "parts")


def main() -> None:
    """Print the tables, and with `--write` put them and the chart in docs/performance.md."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=9, help="turns for each contender (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=0.25, help="the length of a turn (default: %(default)s)")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    args = parser.parse_args()
    chosen = args.sections or SECTIONS
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    if args.write and args.sections:
        parser.error("--write takes every section, so that the page shows one run")

    compileall.compile_dir(minos_bridge.__path__[0], quiet=1)  # as pip has done for the peers
    chart: dict[str, dict[str, float]] = {}
    with stub.running() as provider, asyncio.Runner() as runner:
        bench = Bench(provider, Timer(runner, args.rounds, args.seconds), AsyncExitStack())
        sections = (
            goals.calls(bench, chart),
            goals.crossings(bench),
            startup.processes(bench),
            gateway.gateways(bench),
        )
        rows = [section for name, section in zip(GOALS, sections, strict=True) if name in chosen]
        tables = {}
        try:
            if rows:
                header = ("Measure", "minos-bridge", "Beside", "Ratio", "Goal")
                tables["goals"] = report.table(header, (goal.cells() for section in rows for goal in section))
            if "sizes" in chosen:
                tables["sizes"] = report.table(wide.SIZES_HEADER, wide.sizes(bench))
            if "parts" in chosen:
                tables["parts"] = report.table(wide.PARTS_HEADER, wide.parts(bench))
        finally:
            runner.run(bench.stack.aclose())
    print(report.machine())
    if args.write:
        for name, text in {**tables, "machine": report.machine()}.items():
            report.write_section(name, text)
        report.write_chart(chart)


if __name__ == "__main__":
    main()
