"""What every peer's handler shares: the onnxruntime session, and one call of it for a batch.

These files run in the peers' own environments. PEER holds their ports and settings as JSON.
"""

import json
import os
from itertools import chain
from operator import itemgetter

import numpy as np
import onnxruntime

PEER = json.loads(os.environ["PEER"])
WIDTH = len(PEER["features"])
pick = itemgetter(*PEER["features"])


def session():
    """A function from float32 `[rows, WIDTH]` to `[rows, 1]`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    loaded = onnxruntime.InferenceSession(PEER["graph"], options, ["CPUExecutionProvider"])
    run, names = loaded.run, ["prediction"]
    if loaded.get_inputs()[0].type == "tensor(double)":  # a trained model
        return lambda matrix: run(names, {"features": matrix.astype("f8")})[0].astype("f4")
    return lambda matrix: run(names, {"features": matrix})[0]


def answer(run, requests):
    """One call of the model for all of `requests`, each a `(dialect, flat values)`."""
    if type(requests[0][1]) is np.ndarray:
        parts = [values for _, values in requests]
        flat = parts[0] if len(parts) == 1 else np.concatenate(parts)
    else:
        flat = np.fromiter(chain.from_iterable([values for _, values in requests]), np.float32)
    output = run(flat.reshape(-1, WIDTH)).ravel()
    replies, at = [], 0
    for dialect, values in requests:
        end = at + len(values) // WIDTH
        replies.append((dialect, output[at:end]))
        at = end
    return replies
