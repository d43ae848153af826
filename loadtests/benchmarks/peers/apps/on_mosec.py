import bodies
import handler
from mosec import Server, Worker


class Model(Worker):
    deserialize = staticmethod(bodies.decode)
    serialize = staticmethod(bodies.encode)

    def __init__(self):
        super().__init__()
        self.run = handler.session()
        self.batched = handler.PEER["batch"] > 1

    def forward(self, data):
        if self.batched:
            return handler.answer(self.run, data)
        return handler.answer(self.run, [data])[0]


if __name__ == "__main__":
    server = Server()
    peer = handler.PEER
    # 1 ms is the shortest wait that mosec takes.
    server.append_worker(
        Model, peer["workers"], max_batch_size=peer["batch"], max_wait_time=1, route="/predict"
    )
    server.run()
