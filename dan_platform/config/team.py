"""The sections of dan.yaml for automation and for running as a team."""

from collections.abc import Iterator
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from dan_platform.config.endpoints import Endpoint
from dan_platform.config.fields import Count, Label, Section, VariableName, is_address


def _address(value: str, schemes: tuple[str, ...], example: str) -> str:
    if not is_address(value, schemes):
        raise ValueError(f"must be an address such as {example}")
    parts = urlsplit(value)
    if parts.password is not None or "password=" in parts.query:
        raise ValueError("must hold no password, which comes from an environment variable")
    return value


def _postgres(value: str) -> str:
    example = "postgresql://dan@127.0.0.1:5432/dan"
    parts = urlsplit(_address(value, ("postgresql", "postgres"), example))
    if not parts.username or not parts.path.strip("/"):
        raise ValueError(f"must name a user and a database, as {example} does")
    return value


def _redis(value: str) -> str:
    return _address(value, ("redis", "rediss"), "redis://127.0.0.1:6379/0")


class Automation(Section):
    """What the daemon does by itself. Whatever spends or deletes is off by default."""

    new_targets: bool = False
    """Whether to measure each active target that has no measurement."""
    measure_every_days: Annotated[int, Field(ge=1, le=36500)] | None = None
    """How often to measure active targets afresh."""
    measure_from_hour: Annotated[int, Field(ge=0, le=23)] = 0
    """From which hour, in UTC."""
    drop_folder: bool = False
    """Whether to import and delete the files in `vault/drop/`."""
    drop_quiet_seconds: Annotated[int, Field(ge=0)] = 60
    """How long such a file must have been left alone."""
    expire_texts: bool = False
    """Whether to apply `vault.keep_days` each day."""
    check_seconds: Annotated[int, Field(ge=5, le=86400)] = 30
    """How often the sensors look. A change needs a restart."""

    @property
    def may_measure(self) -> bool:
        return self.new_targets or self.measure_every_days is not None


class Webhook(Section):
    url_env: VariableName | None = None
    """The variable that holds a Slack-compatible address."""
    audit_warning_days: Annotated[int, Field(ge=0, le=36500)] = 14
    """How long before an audit lapses it says so."""


class Team(Section):
    postgres: Annotated[str, AfterValidator(_postgres)] | None = None
    """The address, without a password."""
    postgres_password_env: VariableName | None = None
    """The variable that holds its password."""
    redis: Annotated[str, AfterValidator(_redis)] | None = None
    """The address, without a password."""
    redis_password_env: VariableName | None = None
    """The variable that holds its password."""
    max_runs: Count = 10
    """The most runs under way at once."""
    max_run_minutes: Annotated[float, Field(gt=0, le=1_000_000)] = 720
    """A run's time limit."""
    run_retries: Annotated[int, Field(ge=0, le=20)] = 2
    """How often a run that was killed or ran out of time is retried."""

    @model_validator(mode="after")
    def _both_servers(self) -> Self:
        if self.model_fields_set and not (self.postgres and self.redis):
            raise ValueError("needs both postgres and redis")
        return self

    @property
    def is_on(self) -> bool:
        return self.postgres is not None


class Pool(Section):
    """One provider's limits, for all runs together."""

    never_blank = ("concurrency", "requests_per_minute", "tokens_per_minute")

    concurrency: Annotated[int, Field(ge=1, le=512)] | None = None
    """The most calls in flight."""
    requests_per_minute: Annotated[float, Field(gt=0)] | None = None
    """The most calls in a minute."""
    tokens_per_minute: Annotated[float, Field(gt=0)] | None = None
    """The most tokens in a minute."""


def provider_of(endpoint: Endpoint) -> str | None:
    """The host and port of its address as they are written, or else what comes before the slash in `model`."""
    if endpoint.address:
        return urlsplit(endpoint.address).netloc.rpartition("@")[2].lower()
    return endpoint.model and endpoint.model.partition("/")[0]


def _endpoints_in(value: object) -> Iterator[Endpoint]:
    if isinstance(value, Endpoint):
        yield value
    if isinstance(value, Section):
        value = vars(value)
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ():
        yield from _endpoints_in(inner)


class TeamSections(Section):
    """Each field is a top-level key of dan.yaml."""

    automation: Automation = Automation()
    webhook: Webhook = Webhook()
    team: Team = Team()
    pools: dict[Label, Pool] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _pools_limit_something(self) -> Self:
        """Refuses a pool that nothing uses, since a misspelt one would silently limit nothing."""
        if self.pools:
            providers = set(filter(None, map(provider_of, _endpoints_in(self))))
            if unused := self.pools.keys() - providers:
                known = ", ".join(sorted(providers)) or "none"
                raise ValueError(f"has a pool for {min(unused)}, which no model uses (the providers are: {known})")
        return self
