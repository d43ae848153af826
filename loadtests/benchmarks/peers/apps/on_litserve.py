import bodies
import handler
import litserve
from fastapi import Response


class Model(litserve.LitAPI):
    def setup(self, device):
        self.run = handler.session()

    def decode_request(self, request):
        return bodies.from_json(request)  # LitServe has parsed the JSON itself

    def batch(self, inputs):
        return inputs

    def predict(self, data):
        if self.max_batch_size > 1:
            return handler.answer(self.run, data)
        return handler.answer(self.run, [data])[0]

    def encode_response(self, output):
        return Response(bodies.encode(output), media_type="application/json")


if __name__ == "__main__":
    peer = handler.PEER
    model = Model(max_batch_size=peer["batch"], batch_timeout=0.001 * (peer["batch"] > 1))
    server = litserve.LitServer(model, accelerator="cpu", devices=1, fast_queue=peer["fast_queue"])
    server.run(
        host="127.0.0.1",
        port=peer["http_port"],
        log_level="warning",
        generate_client_file=False,
        access_log=False,
    )
