# ruff: noqa: E402
import os
import sys

# Triton's stub embeds an interpreter that does not know the environment, which must come first.
sys.path[:0] = os.environ["PEER_PATH"].split(os.pathsep)

import handler
import numpy as np
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, arguments):
        self.run = handler.session()

    def execute(self, requests):
        parts = [request.inputs()[0].as_numpy() for request in requests]
        output = self.run(parts[0] if len(parts) == 1 else np.concatenate(parts))
        replies, at = [], 0
        for part in parts:
            tensor = backend.Tensor("prediction", output[at : at + len(part)])
            replies.append(backend.InferenceResponse([tensor]))
            at += len(part)
        return replies
