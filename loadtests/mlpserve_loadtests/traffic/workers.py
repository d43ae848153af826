"""The worker processes that send the load."""

import itertools
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Self

import uvloop

from mlpserve.errors import Unavailable
from mlpserve_loadtests.traffic import connections
from mlpserve_loadtests.traffic.checking import Checker
from mlpserve_loadtests.traffic.loops import Alarm, Driver, Load
from mlpserve_loadtests.traffic.script import Script
from mlpserve_loadtests.traffic.tally import Tally

# Gets the seconds since the window opened (negative in the warm-up), good replies and errors.
Progress = Callable[[float, int, int], None]

_LEAD_SECONDS = 0.02
_REFRESH_SECONDS = 0.25


class WorkerPool:
    """For each load: workers connect and say so, get their start, report, and send a `Tally`."""

    def __init__(self, processes: int) -> None:
        context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork
        self._pipes: list[Connection] = []
        self._workers: list[BaseProcess] = []
        for _ in range(processes):
            ours, theirs = context.Pipe()
            worker = context.Process(target=_work, args=(theirs,), daemon=True)
            worker.start()
            theirs.close()
            self._pipes.append(ours)
            self._workers.append(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker, pipe in zip(self._workers, self._pipes, strict=True):
            worker.kill()
            worker.join()
            pipe.close()

    def set_script(self, script: Script, checker: Checker) -> None:
        """Set what the following loads send."""
        for at, pipe in enumerate(self._pipes):
            _send(pipe, (script, checker, at * len(script.payloads) // len(self._pipes)))

    def run(self, load: Load, progress: Progress) -> Tally:
        pipes = self._pipes[: load.concurrency]
        for at, pipe in enumerate(pipes):
            lanes = len(range(at, load.concurrency, len(pipes)))
            _send(pipe, replace(load, concurrency=lanes, rate=load.rate and load.rate / len(pipes)))
        for pipe in pipes:
            _receive(pipe)
        begin = time.monotonic() + _LEAD_SECONDS
        for at, pipe in enumerate(pipes):
            # Staggered, so that the workers' requests are evenly spaced, too.
            _send(pipe, begin + (min(at / load.rate, load.duration) if load.rate else 0))
        total, counts = Tally(), dict.fromkeys(pipes, (0, 0))
        while pipes:
            ready = wait(pipes, _REFRESH_SECONDS)
            for pipe in [pipe for pipe in pipes if pipe in ready]:
                if isinstance(message := _receive(pipe), Tally):
                    total.add(message)
                    pipes.remove(pipe)
                else:
                    counts[pipe] = message
            replies, errors = map(sum, zip(*counts.values(), strict=True))
            progress(time.monotonic() - begin - load.warm_up, replies, errors)
        return total


def _send(pipe: Connection, message: object) -> None:
    with suppress(ConnectionError):  # `_receive` comes next, and says so
        pipe.send(message)


def _receive(pipe: Connection) -> Any:
    try:
        return pipe.recv()
    except (EOFError, ConnectionError):
        raise Unavailable("a worker process of the load generator died") from None


def _work(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the workers
    with suppress(EOFError, ConnectionError):  # unless it was killed itself
        uvloop.run(_run_loads(pipe))


def _report(pipe: Connection, replies: int, errors: int) -> None:
    try:
        pipe.send((replies, errors))
    except ConnectionError:  # the parent was killed, so the load stops at once
        os._exit(1)


async def _run_loads(pipe: Connection) -> None:
    """Reading the pipe blocks the loop, but only while there is no load."""
    alarm = Alarm()
    while True:
        if not isinstance(message := pipe.recv(), Load):
            script, checker, first = message
            count = len(script.payloads)
            order = itertools.cycle([*range(first, count), *range(first)])
            continue
        load = message
        async with connections.lanes(
            script, load.concurrency, load.channels, load.timeout
        ) as lanes:
            pipe.send("connected")
            driver = Driver(load, pipe.recv(), order, checker, alarm)
            tally = await driver.run(lanes, partial(_report, pipe))
        pipe.send(tally)
