"""Every option of `mlpserve serve`. Flags, variables and the reference page come from here."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from mlpserve.base.frozen import Frozen
from mlpserve.inference.placement import GPU_MEMORY_MB

API_KEYS_VARIABLE = "MLPSERVE_API_KEYS"  # not a flag, which every user of the machine could read
MAX_HEADER_BYTES = 64 * 1024
MAX_STREAMS = 1024  # calls in flight on one gRPC connection


class Settings(Frozen):
    models: Path = Field(Path("models"), description="The models folder. It is only read.")
    host: str = Field("127.0.0.1", description="The address to listen on.")
    http_port: int = Field(8000, ge=0, le=65535, description="The REST port; 0 takes a free one.")
    grpc_port: int = Field(8001, ge=0, le=65535, description="The gRPC port; 0 takes a free one.")
    metrics_port: int | None = Field(
        None, ge=0, le=65535, description="A port for metrics and health alone, with no key or TLS."
    )
    device: str = Field(
        "auto", pattern=r"^(auto|cpu|cuda(:[0-9]{1,3})?)$", description="auto, cpu, cuda or cuda:N."
    )
    gpu_memory_mb: int = Field(
        GPU_MEMORY_MB,
        ge=16,
        description="The most GPU memory in MiB for one version in one worker.",
    )
    workers: str = Field(
        "1",
        pattern=r"^(auto|[1-9][0-9]{0,2})$",
        description="How many processes share the ports, or auto for one on each usable core.",
    )

    max_batch_rows: int = Field(
        1024, ge=1, description="The most rows in one call of the model; 1 turns batching off."
    )
    max_wait_ms: float = Field(
        0, ge=0, le=60_000, description="How long a batch may wait for more rows. For GPUs."
    )
    max_queue_rows: int = Field(
        262_144, ge=1, description="Rows that may wait for one version before callers get 429."
    )
    max_request_mb: float = Field(
        64, gt=0, lt=2048, description="The largest request in MiB, once inflated, on either port."
    )
    max_request_rows: int = Field(
        250_000, ge=1, lt=2**31, description="The most rows in one request."
    )
    request_timeout: float = Field(
        30, gt=0, description="Seconds that a request may wait for the model, at most."
    )
    client_timeout: float = Field(
        30, gt=0, description="Seconds that a client may take to send a request or read a reply."
    )
    keep_alive: float = Field(75, gt=0, description="Seconds that an idle connection stays open.")
    max_connections: int = Field(
        10_000, ge=1, lt=2**31, description="The most connections to each port of each worker."
    )
    grpc_max_age: float = Field(
        300,
        ge=0,
        le=2e6,
        description="Seconds after which a gRPC client is asked to reconnect; 0 is never.",
    )
    drain: float = Field(
        1, ge=0, description="Seconds to go on serving after SIGTERM, while readiness fails."
    )

    require: list[str] = Field(
        [], description="A model without which the server is not ready. It may be repeated."
    )
    lost_after: float = Field(
        120,
        gt=0,
        description="Seconds for a port, the models folder or a GPU to hang and fail liveness.",
    )

    poll: float = Field(1, gt=0, description="Seconds between looks at the models folder.")
    forget_after: float = Field(
        300, ge=0, description="Seconds that a model must be gone from disk before it is unloaded."
    )
    spare_versions: int = Field(
        8, ge=1, description="Versions kept loaded besides the live and canary ones, in all."
    )
    drift_rows: int = Field(
        2048, ge=1, description="Recent rows that each worker keeps for each version's drift."
    )

    records: Path | None = Field(
        None, description="Record each row and its answer in this folder, for live accuracy."
    )
    records_days: float = Field(90, gt=0, description="Days that records are kept, at most.")
    records_mb: float = Field(10_240, gt=0, description="The most MiB of records, for all models.")
    accuracy_rows: int = Field(
        10_000,
        ge=50,
        le=1_000_000,
        description="Recent rows with actual values to judge a version on.",
    )
    accuracy_interval: float = Field(
        60, gt=0, description="Seconds between updates of the accuracy metrics, at least."
    )

    api_keys_file: Path | None = Field(
        None,
        description=f"A file of API keys, one a line. {API_KEYS_VARIABLE} takes a list, by commas.",
    )
    no_auth: bool = Field(False, description="Allow a host beyond loopback with no API key.")
    allow_host: list[str] = Field(
        [],
        description="A proxy's name, for Host and Origin with no API key. It may be repeated.",
    )
    tls_cert: Path | None = Field(None, description="A PEM certificate chain: TLS on both ports.")
    tls_key: Path | None = Field(None, description="The certificate's PEM private key.")
    tls_client_ca: Path | None = Field(
        None, description="Require client certificates signed by this PEM authority."
    )

    log_format: Literal["auto", "json", "text"] = Field(
        "auto", description="The log's form; auto is text on a terminal, and JSON elsewhere."
    )
    access_log: bool = Field(False, description="Log every prediction, not only failed ones.")

    @field_validator("require", "allow_host", mode="before")
    @classmethod
    def _listed(cls, given: str | list[str]) -> list[str]:
        """A variable lists its values with commas or spaces."""
        return (given if isinstance(given, str) else " ".join(given)).replace(",", " ").split()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("--tls-cert and --tls-key go together")
        if self.tls_client_ca and not self.tls_cert:
            raise ValueError("--tls-client-ca needs --tls-cert and --tls-key")
        if self.http_port == self.grpc_port != 0:
            raise ValueError("--http-port and --grpc-port must differ")
        if self.metrics_port and self.metrics_port in (self.http_port, self.grpc_port):
            raise ValueError("--metrics-port must differ from the other ports")
        return self

    @property
    def max_request_bytes(self) -> int:
        return int(self.max_request_mb * 2**20)
