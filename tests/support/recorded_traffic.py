"""Predictions and actual values, sent until a server ends, and then checked against its records."""

import itertools
import threading
import time
import uuid
from contextlib import suppress
from typing import NamedTuple

import pandas as pd
import polars as pl
import psutil
import urllib3


class Losses(NamedTuple):
    answered: int
    lost: int
    oldest: float  # how many seconds before the end the oldest lost row was answered
    confirmed: int
    lost_actuals: int


class RecordedTraffic:
    """For a model with `bundles.NUMERIC`'s features. It ends by itself within a minute."""

    def __init__(self, server, model):
        self._server, self._model = server, model
        self._answered = {"predict": {}, "actuals": {}}  # each id, and when it got its 200
        verbs = ("predict", "predict", "predict", "actuals", "actuals")
        self._threads = [threading.Thread(target=self._send, args=[verb]) for verb in verbs]
        for thread in self._threads:
            thread.start()

    def end(self, records, *, kill):
        """SIGKILL every process of the server, or stop it cleanly. pandas and polars then read."""
        parent = psutil.Process(self._server.process.pid)
        processes, ended = [*parent.children(recursive=True), parent], time.monotonic()
        for process in processes if kill else ():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._server.process.terminate()
        self._server.process.wait(60)
        for thread in self._threads:
            thread.join()
        lost = {}
        for verb, folder in (("predict", "predictions"), ("actuals", "actuals")):
            path = records / self._model / folder
            ids = pd.read_parquet(path, columns=["_id"])["_id"]
            assert len(pl.read_parquet(path / "**/*.parquet")) == len(ids)
            lost[verb] = [self._answered[verb][one] for one in self._answered[verb].keys() - {*ids}]
        oldest = ended - min(lost["predict"], default=ended)
        answered, confirmed = map(len, self._answered.values())
        return Losses(answered, len(lost["predict"]), oldest, confirmed, len(lost["actuals"]))

    def _send(self, verb):
        name, until = uuid.uuid4().hex, time.monotonic() + 60
        values = {"instances": [[1, 1, 1]] * 5} if verb == "predict" else {"actuals": [6] * 5}
        with suppress(urllib3.exceptions.HTTPError):
            for turn in itertools.takewhile(lambda _: time.monotonic() < until, itertools.count()):
                ids = [f"{name}-{turn}-{row}" for row in range(5)]
                path = f"/v1/models/{self._model}:{verb}"
                if self._server.request("POST", path, json=values | {"ids": ids}).status == 200:
                    self._answered[verb] |= dict.fromkeys(ids, time.monotonic())
