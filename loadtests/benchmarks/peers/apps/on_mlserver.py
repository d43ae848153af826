import handler
import numpy as np
from mlserver import MLModel
from mlserver.types import InferenceResponse, ResponseOutput


class Model(MLModel):
    async def load(self):
        self.run = handler.session()
        return True

    async def predict(self, payload):
        matrix = np.asarray(payload.inputs[0].data.root, np.float32).reshape(-1, handler.WIDTH)
        values = self.run(matrix).ravel().tolist()
        output = ResponseOutput(
            name="prediction", datatype="FP32", shape=[len(values), 1], data=values
        )
        return InferenceResponse(model_name=self.name, outputs=[output])
