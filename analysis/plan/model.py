"""The plan: what an experiment compares, and the criteria that it is held to."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal
from urllib.parse import quote

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
)

from stopline.analysis.plan import metrics
from stopline.analysis.plan.expressions import Cost
from stopline.analysis.plan.metrics import Direction, Metric, SoundStatus
from stopline_client.routing import admits, attributes_of, folded

UNLABELLED = "unlabelled"
DEFAULT_FAILURE_MARGIN = 0.02
CANCELLED_MARGIN = 0.05
ACCESS_SETTLE_SECONDS = 30.0

_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600, "d": 86_400}
_MOST_DAYS = 3_650
_DURATION_PART = r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d) ?"


def parse_duration(text: object) -> float:
    if not isinstance(text, str) or not re.fullmatch(f"({_DURATION_PART})+", text):
        raise ValueError('use a duration in quotes, such as "45s", "30m", "1h" or "2d"')
    parts = re.findall(_DURATION_PART, text)
    seconds = sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)
    if seconds > _MOST_DAYS * _SECONDS_IN["d"]:
        raise ValueError(f'use at most "{_MOST_DAYS}d"')
    return seconds


def _identifier(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", text):
        raise ValueError('use up to 100 letters, digits, "-", "_" or ".", such as "reranker-v2"')
    return text


def _name(text: str) -> str:
    if not (0 < len(text) <= 100 and text.isprintable() and text == text.strip()):
        raise ValueError("use 1 to 100 printable characters, with no space at either end")
    return text


def _flag_as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


INTEGER_AS_TEXT = BeforeValidator(lambda value: str(value) if type(value) is int else value)

Seconds = Annotated[float, BeforeValidator(parse_duration)]
Name = Annotated[str, INTEGER_AS_TEXT, AfterValidator(_name)]
Id = Annotated[str, INTEGER_AS_TEXT, Field(min_length=1, max_length=512)]
Attribute = Annotated[Name, BeforeValidator(_flag_as_text)]
Number = Annotated[float, Field(strict=True)]
Positive = Annotated[Number, Field(gt=0, le=1e12)]
NonNegative = Annotated[Number, Field(ge=0, le=1e12)]
Count = Annotated[int, Field(strict=True, ge=1)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Arm(_Table):
    config: dict[str, JsonValue] = {}


class Success(_Table):
    status: Annotated[tuple[SoundStatus, ...], Field(min_length=1)] = ("answered",)
    any: tuple[str, ...] = ()
    all: tuple[str, ...] = ()
    none: tuple[str, ...] = ("reask",)


class Price(_Table):
    """Of a million tokens."""

    input: NonNegative
    output: NonNegative


class Rule(_Table):
    """One `[[metric]]` table."""

    name: Name
    goal: Literal["not_worse", "better", "watch"] = "not_worse"
    margin: NonNegative | None = None
    halt_beyond: NonNegative | None = None
    stratum: Name | None = None
    better: Direction | None = None
    quantile: Annotated[Number, Field(gt=0, lt=1)] | None = None
    baseline_ms: Positive | None = None
    over_ms: Positive | None = None
    worst: Annotated[Number, Field(ge=-1e12, le=1e12)] | None = None

    @property
    def decides(self) -> bool:
        return self.goal != "watch"

    @property
    def is_latency(self) -> bool:
        return self.name.startswith("latency.")

    @property
    def is_expense(self) -> bool:
        """Whether it measures time, tokens or money, of which nothing is the least."""
        return self.is_latency or self.name == "cost" or self.name.startswith("tokens.")

    @property
    def counts_slow(self) -> bool:
        """Whether it tests the share of slow requests, and not the latency itself."""
        return self.quantile is not None or self.over_ms is not None

    @property
    def tolerance(self) -> float:
        """The harm that halts once it is shown."""
        if self.halt_beyond is not None:
            return self.halt_beyond
        # A new stage always costs some time or money, and the plan has said how much is fine.
        return (self.margin or 0.0) if self.is_expense else 0.0

    @property
    def label(self) -> str:
        """What is measured, whatever the stratum: `latency.total p95`."""
        if self.quantile is not None:
            return f"{self.name} p{self.quantile * 100:.10g}"
        if self.over_ms is not None:
            return f"{self.name} over {self.over_ms:,.10g} ms"
        return self.name


class Recorded(_Table):
    """What `stopline export` takes from the log, so that files are judged as the rollout was."""

    as_of: AwareDatetime
    step_starts: Annotated[tuple[AwareDatetime, ...], Field(min_length=1)]
    """Of every step, the first too."""
    pauses: tuple[tuple[AwareDatetime, AwareDatetime], ...] = ()
    baselines: dict[str, str] = {}
    """Of the other experiments, so that their stamps are understood."""
    dismissed: tuple[str, ...] = ()
    """The marks of the reported failures and unconfirmed leaks that were set aside."""
    dismissed_suspects: tuple[tuple[str, int], ...] = ()
    """The suspect requests that were set aside: each one's id, and which use of that id it is."""
    has_dismissals: bool = False
    """Of any kind. Refused lines that were set aside leave no other sign in an export."""
    refused_lines: Annotated[int, Field(ge=0)] | None = None
    """How many still counted against it. It stands for the export's own `refused:` lines."""


class Plan(_Table):
    """A parsed plan. `parse.parse_plan` also checks that its parts fit together."""

    id: Annotated[str, AfterValidator(_identifier)]
    unit: Literal["user", "org", "request"] = "user"
    baseline: Name
    ramp: Annotated[tuple[Positive, ...], Field(min_length=1, max_length=12)]
    strata: Annotated[tuple[Name, ...], Field(max_length=20)] = ()
    window: Seconds = 1_800.0
    arms: Annotated[dict[Name, Arm], Field(min_length=2, max_length=12)]
    metric: Annotated[tuple[Rule, ...], Field(min_length=1, max_length=50)]
    success: Success = Success()
    trial: Annotated[bool, Field(strict=True)] = False
    audience: Annotated[
        dict[Name, Annotated[tuple[Attribute, ...], Field(min_length=1)]], Field(max_length=20)
    ] = {}
    exclude: Annotated[tuple[Id, ...], Field(max_length=1_000)] = ()
    segments: Annotated[tuple[Name, ...], Field(max_length=5)] = ()
    holdback: NonNegative = 0.0
    prices: Annotated[dict[Name, Price], Field(max_length=100)] = {}
    assignment: Literal["bucket", "external"] = "bucket"
    salt: str | None = None
    alpha: Annotated[Number, Field(gt=0, lt=0.5)] = 0.05
    weighting: Literal["capped", "request"] = "capped"
    history: Seconds = 1_209_600.0
    waive: tuple[Literal["usage", "unscored", "constant_scores"], ...] = ()
    step_time: Seconds = 3_600.0
    step_units: Annotated[int, Field(strict=True, ge=0)] | None = None
    population: Count | None = None
    auto_advance: Annotated[bool, Field(strict=True)] = False
    step_starts: tuple[AwareDatetime, ...] = ()
    stale_after: Seconds = 900.0
    permissions: Literal["access", "reported", "none"] = "access"
    access_settle: Seconds = ACCESS_SETTLE_SECONDS
    revoke_within: Seconds = 0.0
    access_max_age: Seconds = 604_800.0
    baseline_failures: Literal["halt", "alert"] = "halt"
    trace_url: str | None = None
    columns: dict[str, str] = {}
    timezone: str | None = None
    composite: dict[Name, Annotated[dict[Name, Positive], Field(min_length=1)]] = {}
    recorded: Recorded | None = None

    @cached_property
    def sha256(self) -> str:
        """Covers what the plan says, not its comments, key order or spelled-out defaults."""
        said = self.model_dump(mode="json", exclude_defaults=True, exclude={"recorded"})
        said |= {"salt": self.seed, "step_units": self.least_units}
        return hashlib.sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()

    def but(self, **changes: Any) -> "Plan":
        """Unlike `model_copy`, it leaves behind what was worked out from the old keys."""
        kept = {name: getattr(self, name) for name in Plan.model_fields}
        return Plan.model_construct(**kept | changes)

    @property
    def seed(self) -> str:
        return self.id if self.salt is None else self.salt

    @property
    def least_units(self) -> int:
        if self.step_units is not None:
            return self.step_units
        return 10 if self.unit == "org" else 100

    @cached_property
    def candidates(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.arms) - {self.baseline}))

    @cached_property
    def arm_names(self) -> tuple[str, ...]:
        """The baseline, then the candidates by name. Arrays are indexed in this order."""
        return (self.baseline, *self.candidates)

    @cached_property
    def stratum_names(self) -> tuple[str, ...]:
        return (*self.strata, UNLABELLED)

    @cached_property
    def rules(self) -> tuple[Rule, ...]:
        """The listed rules, plus one on `failure`: a broken candidate must not win on silence."""
        listed = self._overall("failure")
        if self.backstop:
            return (*(rule for rule in self.metric if rule != listed), self.backstop)
        implied = Rule(name="failure", margin=DEFAULT_FAILURE_MARGIN)
        return self.metric if listed else (*self.metric, implied)

    @cached_property
    def backstop(self) -> Rule | None:
        """The implied rule where `task_success` counts failures already, if only after its window.

        It is there to halt an outage sooner, so it asks no more than that rule does.
        """
        success, listed = self._overall("task_success"), self._overall("failure")
        if not (success and success.decides):
            return None
        if listed and (listed.decides or listed == self.north_star):
            return None
        margin = max(success.margin or 0.0, DEFAULT_FAILURE_MARGIN)
        return Rule(name="failure", margin=margin, halt_beyond=success.halt_beyond)

    def _overall(self, name: str) -> Rule | None:
        return next((r for r in self.metric if r.name == name and r.stratum is None), None)

    @property
    def north_star(self) -> Rule:
        return self.metric[0]

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        defined = {rule.name: self.define(rule.name) for rule in self.rules}
        return {name: metric for name, metric in defined.items() if metric is not None}

    @cached_property
    def deciding_rules(self) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.rules if rule.decides)

    @cached_property
    def deciding_metrics(self) -> frozenset[str]:
        return frozenset(rule.name for rule in self.deciding_rules)

    @cached_property
    def feed_uses(self) -> tuple[tuple[str, str], ...]:
        """Each metric with each feed that it depends on."""
        return tuple((m.name, feed) for m in self.metrics.values() for feed in sorted(m.feeds))

    @cached_property
    def waiting_metrics(self) -> tuple[str, ...]:
        """The deciding metrics that wait for the window."""
        return tuple(name for name in sorted(self.deciding_metrics) if self.metrics[name].waits)

    @property
    def waits(self) -> bool:
        return bool(self.waiting_metrics)

    @cached_property
    def deciding_scores(self) -> tuple[str, ...]:
        """Every `score.<name>` that a deciding metric depends on."""
        deciding = (self.metrics[name] for name in self.deciding_metrics)
        return tuple(sorted({score for metric in deciding for score in metric.scores}))

    @cached_property
    def adjusted_metrics(self) -> tuple[str, ...]:
        """Those that are compared net of what each unit's history predicts."""
        has_history = self.history and self.unit != "request"
        return tuple(name for name, m in self.metrics.items() if has_history and m.scale == "share")

    @property
    def caps_weights(self) -> bool:
        return self.weighting == "capped" and self.unit != "request"

    @property
    def caps_users(self) -> bool:
        """Capped weights mute harm to the busiest users, who then need tests of their own."""
        return self.caps_weights and self.unit == "user"

    def define(self, name: str) -> Metric | None:
        prices = tuple((model, p.input, p.output) for model, p in sorted(self.prices.items()))
        return metrics.define(name, self.success, self.composite, Cost(prices))

    @cached_property
    def admitted(self) -> dict[str, frozenset[str]]:
        """The audience, as `routing.admits` takes it."""
        return {name: frozenset(map(folded, values)) for name, values in self.audience.items()}

    def admits(self, user: object, org: object, attributes: Mapping[str, object]) -> bool:
        return admits(self.admitted, attributes_of(user, org, attributes))

    @property
    def has_buckets(self) -> bool:
        """Whether Stopline decides each unit's arm."""
        return self.assignment == "bucket" or self.trial

    def direction(self, rule: Rule) -> Direction:
        return rule.better or self.metrics[rule.name].better

    def harm_sign(self, rule: Rule) -> int:
        """What turns a difference into harm."""
        return 1 if self.direction(rule) == "lower" else -1

    def is_amount(self, rule: Rule) -> bool:
        """Whether the rule tests a mean, and not a share of requests."""
        return not rule.counts_slow and self.metrics[rule.name].scale != "share"

    def stratum_index(self, stratum: str | None) -> int | None:
        return None if stratum is None else self.stratum_names.index(stratum)

    def trace_link(self, trace_id: str) -> str | None:
        if self.trace_url is None or not trace_id:
            return None
        return self.trace_url.replace("{trace_id}", quote(trace_id, safe=""))

    @property
    def config_keys(self) -> set[str]:
        return {key for arm in self.arms.values() for key in arm.config}
