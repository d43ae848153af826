"""The loads, and the servers that are measured under each."""

from dataclasses import dataclass

from mlpserve.base.formatting import counted
from mlpserve_loadtests import Dialect

OURS = ("mlpserve", "mlpserve-unbatched")
PEERS = ("triton", "mosec", "mlserver", "litserve", "fastapi")
EMPTY = "empty-grpcio"
LAUNCH = "launch"
TRAINED = "trained"  # the network that `mlpserve train` makes by default

_TITLES = {
    "named": "Named REST",
    "json": "Inference REST",
    "binary": "Binary REST",
    "grpc": "Unary gRPC",
    "stream": "Streaming gRPC",
}


@dataclass(frozen=True)
class Cell:
    name: str
    dialect: Dialect
    network: str
    in_flight: int  # connections for REST, calls for unary gRPC, streams for streaming gRPC
    servers: tuple[str, ...]
    rows: int = 1
    traced: bool = False  # each request has its own `traceparent` and `x-request-id`

    @property
    def rest(self) -> bool:
        return self.dialect not in ("grpc", "stream")

    @property
    def load(self) -> str:
        """The key of a peer's settings. One-row REST cells share theirs across dialects."""
        return self.name.partition("-")[2] if self.rest and self.rows == 1 else self.name

    @property
    def title(self) -> str:
        network = {"large": ", 3 x 512", TRAINED: ", default model"}.get(self.network, "")
        if self.rows > 1:
            return f"{_TITLES[self.dialect]}{network}, {self.rows:,} rows"
        unit = "connection" if self.rest else "call" if self.dialect == "grpc" else "stream"
        count = counted(self.in_flight, unit)
        return f"{_TITLES[self.dialect]}{network}, {count}" + ", traced" * self.traced


def _one_row(dialect: Dialect, network: str, connections: int) -> Cell:
    """Servers that do not batch, or batch slowly, run only where they could lead or are quoted."""
    servers = ["mlpserve", "triton", "mosec"]
    showcase = (dialect, network) == ("named", "small")
    if connections == 1 or (showcase and connections == 64):
        servers.append("fastapi")
    if showcase and connections in (1, 64):
        servers += ["mlserver", "litserve"]
    if dialect == "named" and connections == 64:
        servers.append("mlpserve-unbatched")
    name = f"{dialect}-{network}-{connections}"
    return Cell(name, dialect, network, connections, tuple(servers))


_BULK = ("mlpserve", "triton", "mosec", "fastapi")
_GRPC = ("mlpserve", "triton")
_ONE_ROW: tuple[Dialect, ...] = ("named", "json")
CELLS = (
    *(
        _one_row(dialect, network, connections)
        for dialect in _ONE_ROW
        for network in ("small", "large")
        for connections in (1, 16, 64, 256)
    ),
    *(_one_row("named", TRAINED, connections) for connections in (1, 64)),
    Cell("bulk-trained", "binary", TRAINED, 4, _BULK, rows=1000),
    Cell("bulk-named", "named", "small", 4, _BULK, rows=1000),
    Cell("bulk-json", "json", "small", 4, (*_BULK, "mlserver"), rows=1000),
    Cell("bulk-binary", "binary", "small", 4, _BULK, rows=1000),
    Cell("bulk-grpc", "grpc", "small", 4, (*_GRPC, "mlserver"), rows=1000),
    Cell("grpc-single", "grpc", "small", 1, _GRPC),
    Cell("grpc-unary", "grpc", "small", 64, (*_GRPC, "mlserver", EMPTY)),
    Cell("grpc-stream", "stream", "small", 8, _GRPC),
    # Each server is started afresh; its memory is read after this load.
    Cell(LAUNCH, "named", "small", 64, ("mlpserve", *PEERS)),
)


def spoken(server: str, cell: Cell) -> Dialect | None:
    """The dialect in which a server takes a cell's rows, if it can."""
    if server == EMPTY:
        return "grpc" if cell.dialect == "grpc" else None
    if server in ("triton", "mlserver") and cell.dialect == "named":
        return "json"
    unable = {
        "mosec": ("grpc", "stream"),
        "fastapi": ("grpc", "stream"),
        "litserve": ("binary", "grpc", "stream"),
        "mlserver": ("binary", "stream"),
    }
    return None if cell.dialect in unable.get(server, ()) else cell.dialect
