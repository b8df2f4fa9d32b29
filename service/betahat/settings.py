"""Every setting. Each is the variable BETAHAT_ and its name in capitals."""

import ipaddress
import math
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="BETAHAT_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    data_dir: Path = Path("betahat-data")
    database_url: SecretStr | None = None
    workers: PositiveInt = 1
    examples: Path | None = None
    access_log: bool = False
    log_format: Literal["text", "json"] = "text"
    fit_workers: PositiveInt = 2
    run_jobs: bool = True
    job_lease_seconds: float = Field(15, ge=1, le=86400)
    job_retention_days: float | None = Field(None, gt=0, le=36500)
    drain_seconds: int = Field(30, ge=0)
    model_cache_bytes: PositiveInt = 512 * 2**20

    dataset_storage: str | None = None
    dataset_roots: Annotated[tuple[str, ...], NoDecode] = ()
    dataset_memory_bytes: PositiveInt = 512 * 2**20
    s3_endpoint: str | None = None
    scratch_dir: Path | None = None
    dask_scheduler: str | None = None
    dask_min_bytes: int = Field(2**20, ge=0)

    record: bool = False
    retention_days: PositiveFloat | None = None

    no_auth: bool = False
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = ()
    rate_limit: int = Field(0, ge=0)

    max_fit_bytes: PositiveInt = 2**30
    max_dataset_bytes: PositiveInt = 100 * 2**30
    max_predict_bytes: PositiveInt = 128 * 2**20
    max_decompressed_bytes: PositiveInt = 2 * 2**30
    max_predict_decompressed_bytes: PositiveInt = 512 * 2**20
    max_artifact_bytes: int = Field(512 * 2**20, gt=0, le=900 * 2**20)  # SQLite holds no value past 10⁹ bytes.
    max_json_depth: PositiveInt = 32
    max_columns: PositiveInt = 100_000
    max_levels: PositiveInt = 100_000
    max_classes: PositiveInt = 1_000
    max_bins: PositiveInt = 1_000
    max_subgroups: PositiveInt = 200
    max_fit_memory_bytes: PositiveInt = 8 * 2**30
    max_fit_process_bytes: int | None = Field(None, ge=0)  # Unset, each is a share of the machine's memory.
    max_predict_process_bytes: int | None = Field(None, ge=0)
    max_fit_seconds: PositiveFloat = 3600
    max_predict_seconds: PositiveFloat = 900
    max_job_attempts: PositiveInt = 5
    max_waiting_jobs: PositiveInt = 1_000
    max_waiting_fits: int = Field(64, ge=0)
    max_connections: PositiveInt = 1_000
    max_header_seconds: PositiveFloat = 10
    max_upload_seconds: PositiveFloat = 900
    max_upload_pause_seconds: PositiveFloat = 30

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Pass over BETAHAT_PORT=tcp://10.0.0.1:80, which Kubernetes sets in pods beside a Service named betahat."""
        return cls.model_fields["port"].default if re.match(r"(tcp|udp|sctp)://", str(port)) else port

    @field_validator("retention_days", mode="before")
    @classmethod
    def _read_forever(cls, days: object) -> object:
        return math.inf if str(days).lower() == "forever" else days

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split_hosts(cls, hosts: object) -> object:
        return [host.strip().lower() for host in hosts.split(",")] if isinstance(hosts, str) else hosts

    @field_validator("dataset_roots", mode="before")
    @classmethod
    def _split_roots(cls, roots: object) -> object:
        return [root.strip() for root in roots.split(",") if root.strip()] if isinstance(roots, str) else roots

    @field_validator("dataset_storage", "dataset_roots")
    @classmethod
    def _check_locations(cls, locations: str | tuple[str, ...] | None) -> object:
        for location in (locations,) if isinstance(locations, str) else locations or ():
            if "://" in location and not re.fullmatch(r"s3://[\w.-]+(/[^/?#]+)*/?", location):
                raise ValueError("must be a directory, or a URL such as s3://bucket/prefix with no keys or query")
        return locations

    @property
    def database(self) -> tuple[Path, str | None]:
        """What a `Database` is opened with."""
        return self.data_dir, None if self.database_url is None else self.database_url.get_secret_value()

    @property
    def spool_dir(self) -> Path:
        """Where a request's files pass. A server that starts removes the folders there that nobody has locked."""
        return self.data_dir.absolute() / "uploads"

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"
