"""The service's settings, read from FUSEWRIGHT_* environment variables."""

import base64
import difflib
import os
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from fusewright.optimizer.process.resources import available_memory_bytes
from fusewright.store.errors import SetupError

PREFIX = "FUSEWRIGHT_"
_HOST_PATTERN = re.compile(r"(\[[0-9a-f:]+\]|(\*\.)?[a-z0-9_.-]+)(:\d+)?")
_SECRET_BYTES = 24


def _split(given: object) -> object:
    return given.replace(",", " ").split() if isinstance(given, str) else given


_Words = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
# The upper bound keeps dates that are counted with it within the calendar.
_Seconds = Annotated[float, Field(gt=0, le=1e9)]


def _most_of_the_memory_mb() -> int:
    """Leave a fifth to the API, the worker and the system."""
    return int(available_memory_bytes() * 0.8) >> 20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    data_dir: Path = Path("fusewright-data")
    # URLs may hold passwords. Each defaults to a place in the data folder.
    database_url: str | None = Field(None, repr=False)
    broker_url: str | None = Field(None, repr=False)
    blob_url: str | None = Field(None, repr=False)

    max_upload_mb: PositiveInt = 8192
    job_memory_mb: PositiveInt = Field(default_factory=_most_of_the_memory_mb)
    job_timeout_s: _Seconds = 3600
    lease_s: _Seconds = Field(30, ge=1)
    max_attempts: PositiveInt = 3

    max_queued_jobs: PositiveInt = 500
    requests_per_minute: PositiveInt = 6000

    webhook_hosts: _Words = ()
    webhook_secret: _Words = Field((), repr=False)

    retention_days: float | None = Field(None, gt=0, le=36_500)
    blob_grace_s: _Seconds = 3600

    worker_targets: _Words = ()
    timing_lock: Path | None = None
    alive_file: Path | None = None
    log_format: Literal["text", "json"] = "text"

    @field_validator("data_dir", "timing_lock")
    @classmethod
    def _make_absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().resolve()

    @field_validator("database_url", "broker_url", "blob_url")
    @classmethod
    def _check_password(cls, url: str | None) -> str | None:
        """Such a URL would be misread, and errors would then quote part of its password."""
        if url and re.match(r"(?!file:|.*sqlite:)[\w+]+://[^/?#@]*[/?#@].*@", url):
            raise ValueError("percent-encode each / ? # and @ in its password, such as %2F for /")
        return url

    @field_validator("webhook_hosts")
    @classmethod
    def _check_hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        for host in hosts:
            if not _HOST_PATTERN.fullmatch(host.lower()):
                raise ValueError(f"'{host}' is not of the form HOST, HOST:PORT or *.DOMAIN")
        return tuple(map(str.lower, hosts))

    @field_validator("webhook_secret")
    @classmethod
    def _check_secrets(cls, secrets: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        is_missing = info.data.get("webhook_hosts") and not secrets
        if is_missing or not all(map(_is_secret, secrets)):
            raise ValueError(
                f"webhooks need a secret of {_SECRET_BYTES} bytes or more in base64. "
                'Make one with `echo "whsec_$(openssl rand -base64 32)"`'
            )
        return secrets

    @property
    def scratch_dir(self) -> Path:
        return self.data_dir / "scratch"


def _is_secret(text: str) -> bool:
    try:
        return len(base64.b64decode(text.removeprefix("whsec_"), validate=True)) >= _SECRET_BYTES
    except ValueError:
        return False


def load_settings(data_dir: Path | None = None) -> Settings:
    """Read the environment; `data_dir` overrides it. Raises SetupError."""
    try:
        return Settings(data_dir=data_dir) if data_dir else Settings()
    except ValidationError as error:
        problems = (
            f"{PREFIX}{str(each['loc'][0]).upper()}: {each['msg'].removeprefix('Value error, ')}"
            for each in error.errors()
            if each["type"] != "default_factory_not_called"
        )
        raise SetupError(f"Invalid settings. {'; '.join(problems)}.") from None


def misspelt_variables() -> dict[str, str]:
    """Those of the environment that are nearly a setting, each with the setting's name."""
    known = [name.upper() for name in Settings.model_fields]
    given = {name.removeprefix(PREFIX) for name in os.environ if name.startswith(PREFIX)}
    return {
        PREFIX + name: PREFIX + nearest
        for name in sorted(given.difference(known))
        for nearest in difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    }
