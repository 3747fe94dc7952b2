"""The service's settings, read from FUSEWRIGHT_* environment variables."""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from store.errors import SetupError

PREFIX = "FUSEWRIGHT_"
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _most_of_the_memory_mb() -> int:
    """Leave a fifth to the API, the worker and the system."""
    available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            available = min(available, int(Path(limit).read_text()))
    return int(available * 0.8) >> 20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    data_dir: Path = Path("fusewright-data")
    # URLs may hold passwords. Each defaults to a place in the data folder.
    database_url: str | None = Field(None, repr=False)
    broker_url: str | None = Field(None, repr=False)
    blob_url: str | None = Field(None, repr=False)

    max_upload_mb: PositiveInt = 8192
    job_memory_mb: PositiveInt = Field(default_factory=_most_of_the_memory_mb)
    job_timeout_s: PositiveFloat = 3600
    lease_s: float = Field(30, ge=1, allow_inf_nan=False)
    max_attempts: PositiveInt = 3

    @field_validator("data_dir")
    @classmethod
    def _make_absolute(cls, folder: Path) -> Path:
        return folder.expanduser().resolve()

    @property
    def scratch_dir(self) -> Path:
        return self.data_dir / "scratch"


def load_settings(data_dir: Path | None = None) -> Settings:
    """Read the environment; `data_dir` overrides it. Raises SetupError."""
    try:
        return Settings(data_dir=data_dir) if data_dir else Settings()
    except ValidationError as error:
        problems = (f"{PREFIX}{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise SetupError(f"Invalid settings. {'; '.join(problems)}.") from None
