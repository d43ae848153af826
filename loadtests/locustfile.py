"""Locust users who send a model valid, varied rows over named REST, and check each reply.

    locust -f loadtests/locustfile.py --host http://127.0.0.1:8000 --model wind

MLPSERVE_API_KEY holds the API key, if the server needs one.
"""

import math
import os
import random
from functools import cache

import urllib3
from locust import FastHttpUser, events, task

from mlpserve.features.examples import example_rows
from mlpserve.features.schema import Schema

KEY = os.environ.get("MLPSERVE_API_KEY")
HEADERS = {"Authorization": f"Bearer {KEY}"} if KEY else {}


@events.init_command_line_parser.add_listener
def add_options(parser):
    parser.add_argument("--model", default="wind", help="The model's name")
    parser.add_argument("--rows", type=int, default=1, help="Rows in each request")


@cache
def rows_for(host, model):
    reply = urllib3.request("GET", f"{host}/v1/models/{model}", headers=HEADERS, timeout=10)
    if reply.status != 200:
        raise RuntimeError(f"cannot read the schema of {model}: {reply.data[:300].decode()}")
    return example_rows(Schema(**reply.json()["schema"]), 1000)


class Caller(FastHttpUser):
    @task
    def predict(self):
        options = self.environment.parsed_options
        rows = random.choices(rows_for(self.host.rstrip("/"), options.model), k=options.rows)
        path = f"/v1/models/{options.model}:predict"
        with self.rest("POST", path, json={"instances": rows}, headers={**HEADERS}) as reply:
            body = reply.js or {}
            if reply.status_code != 200:
                reply.failure(f"status {reply.status_code}: {body.get('error', reply.error)}")
            elif sum(map(math.isfinite, body.get("predictions", ()))) != len(rows):
                reply.failure("the reply does not have a finite prediction for each row")
