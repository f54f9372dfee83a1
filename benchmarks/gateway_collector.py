"""What the gateway's collector settings are worth: the setup of `benchmarks.gateway`, with them and without."""

import asyncio
from contextlib import ExitStack

from . import cases, gateway, stub
from .timing import Timer

PRELUDES = {gateway.OURS: "", "with Python's defaults": "import gc; gc.freeze = gc.set_threshold = lambda *_: None"}

if __name__ == "__main__":
    with stub.running() as provider, asyncio.Runner() as runner, ExitStack() as stack:
        url = provider.serve(cases.reply(cases.triage()))
        gateways = {name: gateway.ours(stack, url, prelude) for name, prelude in PRELUDES.items()}
        gateway.print_table(gateway.compare(Timer(runner, 15, 0.25), gateways))
