"""Measure what tracing costs at 1% sampling. It runs in a network namespace with only loopback."""

import os
import sys
from functools import partial
from pathlib import Path

from tests.support.otlp import isolated, receiver, spans_of

from . import recipes
from .checkout import CELLS, compare, publish_with
from .fleet import Fleet

_CELLS = ("named-64", "named-traced", "grpc-64")
_SAMPLING = {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.01"}


def main() -> None:
    if "--isolated" not in sys.argv:
        command = isolated(sys.executable, "-m", __spec__.name, "--isolated")
        os.execvp(command[0], command)
    here = Path(__file__).resolve().parents[3]
    print("| Load | With tracing | Without | Ratio (range) |\n| --- | --- | --- | --- |")
    with (
        receiver("http/protobuf") as (variables, received),
        Fleet(recipes.CACHE, partial(publish_with, here)) as fleet,
    ):
        both = [{"checkout": str(here), "env": variables | _SAMPLING}, {"checkout": str(here)}]
        for cell in CELLS:
            if cell.name in _CELLS:
                print(compare(fleet, cell, both, seconds=0.8, repeats=5), flush=True)
    print(f"{len(spans_of(received)):,} spans arrived.")


if __name__ == "__main__":
    main()
