"""`mlpserve bench`: a load tester for mlpserve and other Open Inference Protocol servers.

`target` learns what a model takes, `script` makes the requests, `workers` sends them from worker
processes, and `session` turns what they counted into a result.
"""

from typing import Literal

Dialect = Literal["named", "json", "binary", "grpc", "stream"]
