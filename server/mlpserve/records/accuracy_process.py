"""Computes live accuracy for a server, in a process of its own and at a low priority.

The join then takes neither the server's interpreter lock nor its memory. The request comes as JSON
on standard input, and the reply goes as JSON to standard output.
"""

import os
import sys
from pathlib import Path

import orjson


def main() -> None:
    os.nice(10)
    from mlpserve.bundles.manifest import Manifest
    from mlpserve.errors import MlpserveError
    from mlpserve.records.accuracy import reports
    from mlpserve.records.layout import ModelRecords

    asked = orjson.loads(sys.stdin.buffer.read())
    manifests = {v: Manifest.model_validate(fields) for v, fields in asked["manifests"].items()}
    records = ModelRecords(Path(asked["root"]), asked["name"])
    try:
        reply: object = {"reports": reports(records, manifests, asked["window"])}
    except MlpserveError as error:
        reply = {"error": str(error)}
    sys.stdout.buffer.write(orjson.dumps(reply))


if __name__ == "__main__":
    main()
