"""What sizing must know that a plan does not say: as it is given, else measured, else as usual."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from stopline.analysis.errors import UserError
from stopline.analysis.forecast import bound_crossing
from stopline.analysis.forecast.measurements import Measured, Option, place_of
from stopline.analysis.forecast.population import (
    ENDLESS,
    USUAL_BUSIEST_SHARE,
    USUAL_CORRELATION,
    USUAL_VISIT,
    Population,
    spread_of,
)
from stopline.analysis.plan import metrics
from stopline.analysis.plan.model import Plan, Rule
from stopline.analysis.stats.thresholds import WORST_IN_MARGINS, known_worst, learns_worst
from stopline.analysis.text import count, level, nearest, quote
from stopline.analysis.verdict import Part

_USUAL_UNITS_PER_DAILY_REQUEST = 2
_USUAL_RETURNING = 0.5
_PREDICTED = 0.6
"""Of what sets a returning unit apart, the share that its history shows."""
_SLOWEST_RATE = 0.5
_TOP_IN_DEVIATIONS = 4
_USUAL_STATUS_RATES = {
    "failure": bound_crossing.USUAL_FAILURE_RATE,
    "cancelled": 0.05,
    "escalated": 0.05,
}
_LEAST = 1e-12


class Input(Part):
    option: Option
    of: str
    """The rule or the stratum, if it is of one."""
    value: float
    source: Literal["given", "measured", "assumed"]
    requests: int | None = None
    """How many it was measured from."""
    why_not: str = ""
    """Why it could not be measured."""

    def in_words(self, claim: str, option: str = "") -> str:
        source: str = self.source
        if self.requests is not None:
            source += f" from {count(self.requests, 'request')}"
        why = f", as {self.why_not}" if self.why_not else ""
        return f"{claim} ({option or self.option}): {source}{why}"


Said = tuple[Input, str]


@dataclass(frozen=True)
class Assumptions:
    """None is not given. `rates`, `deviations` and `means` are by metric, or `metric:stratum`."""

    daily_requests: float | None = None
    base_rate: float | None = None
    """The baseline's value of the north star, if that is a share."""
    population: int | None = None
    rates: Mapping[str, float] = field(default_factory=dict)
    deviations: Mapping[str, float] = field(default_factory=dict)
    means: Mapping[str, float] = field(default_factory=dict)
    stratum_shares: Mapping[str, float] = field(default_factory=dict)
    scored_share: float | None = None
    correlation: float | None = None
    returning: float | None = None
    busiest_share: float | None = None
    visit_requests: float | None = None
    p95_over_median: float | None = None
    measured: Measured | None = None

    def check(self, plan: Plan) -> None:
        """Refuses a figure that would be ignored."""
        shares = [key for rule in plan.rules if _takes_rate(plan, rule) for key in _keys(rule)]
        amounts = [key for rule in plan.rules if plan.is_amount(rule) for key in _keys(rule)]
        for option, names, known in (
            ("--rate", self.rates, [*shares, "failure"]),
            ("--sd", self.deviations, amounts),
            ("--mean", self.means, amounts),
            ("--stratum-share", self.stratum_shares, plan.stratum_names if plan.strata else []),
        ):
            for name in sorted(set(names) - set(known)):
                remedy = nearest(name, known) if known else "leave it out"
                raise UserError(f"{option} does not apply to {quote(name)} in this plan; {remedy}")
        if sum(self.stratum_shares.values()) > 1 + 1e-9:
            raise UserError("--stratum-share adds up to more than 1; give shares of all requests")
        if self.base_rate is not None and not _takes_rate(plan, plan.north_star):
            star = plan.north_star.label
            raise UserError(f"--base-rate is for a share, which {star} is not; leave it out")

    def _input(self, option: Option, given: float | None, usual: float, of: str = "") -> Input:
        found = self.measured.find(option, of) if self.measured else None
        if given is not None:
            return Input(option=option, of=of, value=given, source="given")
        if found and (value := found.value) is not None:
            n = found.requests
            return Input(option=option, of=of, value=value, source="measured", requests=n)
        why_not = found.why_not if found else ""
        return Input(option=option, of=of, value=usual, source="assumed", why_not=why_not)

    def _needed(self, option: Option, given: float | None, remedy: str, of: str = "") -> Input:
        """One that has no usual value."""
        found = self._input(option, given, 0.0, of)
        if found.source == "assumed":
            why = f". It could not be measured, as {found.why_not}" if found.why_not else ""
            raise UserError(remedy + why)
        return found

    @property
    def notes(self) -> list[str]:
        """A doubt about a measured figure is moot once that figure is given."""
        given = {"--daily-requests": self.daily_requests, "--population": self.population}
        notes = self.measured.notes if self.measured else []
        return [note.message for note in notes if given.get(note.option or "") is None]

    @property
    def traffic(self) -> Input:
        other_way = "" if self.measured else ", or --from an experiment that has seen them"
        remedy = f"give --daily-requests{other_way}"
        return self._needed("--daily-requests", self.daily_requests, remedy)

    def population_of(self, plan: Plan) -> Population:
        if plan.unit == "request":
            return Population(ENDLESS)
        spread = spread_of(self._busiest_share.value)
        return Population(self._units(plan).value, spread, self._visit.value)

    @property
    def _busiest_share(self) -> Input:
        return self._input("--busiest-share", self.busiest_share, USUAL_BUSIEST_SHARE)

    @property
    def _visit(self) -> Input:
        return self._input("--visit-requests", self.visit_requests, USUAL_VISIT)

    @property
    def _returning(self) -> Input:
        return self._input("--returning", self.returning, _USUAL_RETURNING)

    def _units(self, plan: Plan) -> Input:
        """The plan's is how many exist, and fewer may ever come."""
        seen, given = self._input("--population", None, ENDLESS), self.population
        if given is None and plan.population and plan.population <= seen.value:
            given = plan.population
        if plan.unit == "org":
            remedy = "give --population, the number of organisations, or set it in the plan"
            return self._needed("--population", given, remedy)
        usual = max(1, round(_USUAL_UNITS_PER_DAILY_REQUEST * self.traffic.value))
        return self._input("--population", given, usual)

    def _correlation(self, plan: Plan, rule: Rule) -> Input:
        usual = USUAL_CORRELATION[plan.unit]
        return self._input("--correlation", self.correlation, usual, place_of(rule))

    def correlation_left(self, plan: Plan, rule: Rule) -> float:
        is_adjusted = rule.name in plan.adjusted_metrics and not rule.counts_slow
        predicted = _PREDICTED * self._returning.value * is_adjusted
        return self._correlation(plan, rule).value * (1 - predicted)

    @property
    def failure_rate(self) -> Input:
        usual = _USUAL_STATUS_RATES["failure"]
        return self._input("--rate", self.rates.get("failure"), usual, "failure")

    def rate(self, plan: Plan, rule: Rule) -> Input | None:
        """None for an amount. A stratum does not inherit a rate, since hard questions differ."""
        given = self.rates.get(_keys(rule)[0]) if _takes_rate(plan, rule) else None
        if given is None and plan.is_amount(rule) and _first(self.deviations, rule) is not None:
            return None
        if given is None and rule == plan.north_star:
            given = self.base_rate
        if given is None and rule.name in _USUAL_STATUS_RATES:
            given = self.rates.get(rule.name)
        usual = _USUAL_STATUS_RATES.get(rule.name, _SLOWEST_RATE)
        usual = usual if rule.over_ms is None else bound_crossing.USUAL_SLOW_SHARE
        found = self._input("--rate", given, usual, place_of(rule))
        return None if plan.is_amount(rule) and found.source == "assumed" else found

    def _deviation(self, rule: Rule) -> Input:
        remedy = (
            f"{rule.name} is an amount, so its size depends on how much it varies: give one "
            f"request's standard deviation with --sd {rule.name}=NUMBER"
            + (", or use --rate if it is yes or no" if rule.name.startswith("score.") else "")
        )
        return self._needed("--sd", _first(self.deviations, rule), remedy, place_of(rule))

    def deviation(self, rule: Rule) -> float:
        return max(self._deviation(rule).value, _LEAST)

    def reach(self, plan: Plan, rule: Rule) -> float:
        """From an amount's mean to its worst value. 0 for a share."""
        if not plan.is_amount(rule) or self.rate(plan, rule) is not None:
            return 0.0
        if learns_worst(plan, rule):
            usual_top = _TOP_IN_DEVIATIONS * self.deviation(rule)
            return usual_top + WORST_IN_MARGINS * (rule.margin or 0.0)
        if (worst := known_worst(plan, rule)) is None:
            raise UserError(f"nothing says how high {rule.name} can go; give its rule a `worst`")
        mean = self._mean(plan, rule, worst)
        if mean.source == "given" and plan.harm_sign(rule) * (mean.value - worst) > 0:
            raise UserError(f"--mean puts {rule.name} beyond its `worst` of {worst:g}; mend one")
        return abs(worst - mean.value)

    def _mean(self, plan: Plan, rule: Rule, worst: float) -> Input:
        """A cost or a latency is at least 0, which is its slowest case."""
        far = worst - plan.harm_sign(rule) * _TOP_IN_DEVIATIONS * self.deviation(rule)
        usual = 0.0 if rule.is_expense else far
        return self._input("--mean", _first(self.means, rule), usual, place_of(rule))

    def _stratum_share(self, plan: Plan, stratum: str) -> Input:
        others = {*plan.strata, stratum} - set(self.stratum_shares)
        usual = (1 - sum(self.stratum_shares.values())) / max(len(others), 1)
        return self._input("--stratum-share", self.stratum_shares.get(stratum), usual, stratum)

    def stratum_share(self, plan: Plan, rule: Rule) -> float:
        if rule.stratum is None:
            return 1.0
        return max(self._stratum_share(plan, rule.stratum).value, 1e-9)

    def scored(self, rule: Rule) -> Input:
        return self._input("--scored-share", self.scored_share, 1.0, place_of(rule))

    def tail(self, rule: Rule) -> Input:
        usual = bound_crossing.USUAL_P95_OVER_MEDIAN
        return self._input("--p95-over-median", self.p95_over_median, usual, place_of(rule))

    def in_words(self, plan: Plan) -> Iterator[Said]:
        """Each that the sizing rests on, with the option that changes it and where it is from."""
        rules, unit = [rule for rule in plan.deciding_rules if rule != plan.backstop], plan.unit
        yield _said(self.traffic, "{:,.10g} requests a day, at an even pace")
        if unit != "request":
            yield _said(self._units(plan), f"{{:,.0f}} {unit}s in all")
            yield _said(self._busiest_share, "the busiest tenth send {:.0%} of requests")
            yield _said(self._visit, "the requests in a visit average {:g}")
            claim = f"one {unit}'s outcomes correlate by {{:g}}"
            yield from _by_rule(rules, lambda rule: self._correlation(plan, rule), claim)
        if plan.deciding_metrics.intersection(plan.adjusted_metrics):
            yield _said(self._returning, f"{{:.0%}} of {unit}s have earlier requests stored")
        for rule in (rule for rule in rules if rule.quantile is None):
            yield from self._outcome_in_words(plan, rule)
        for stratum in dict.fromkeys(rule.stratum for rule in rules if rule.stratum):
            found = self._stratum_share(plan, stratum)
            claim = f"{found.value:.0%} of questions are {stratum}"
            yield found, found.in_words(claim, f"--stratum-share {stratum}=…")
        sampled = [rule for rule in rules if is_sampled(plan, rule)]
        yield from _by_rule(sampled, self.scored, "{:.1%} of requests get a score or a label")
        quantiles = [rule for rule in rules if rule.quantile]
        yield from _by_rule(quantiles, self.tail, "latency's p95 is {:g} times its median")
        if quantiles and "failure" not in map(place_of, rules):
            yield _said(self.failure_rate, "{:.2%} of requests fail", "--rate failure=…")

    def _outcome_in_words(self, plan: Plan, rule: Rule) -> Iterator[Said]:
        subject = _subject(rule)
        if rate := self.rate(plan, rule):
            option = "--base-rate" if rule == plan.north_star else f"--rate {_keys(rule)[0]}=…"
            slowest = ", the slowest case" if rate.value == _SLOWEST_RATE else ""
            claim = f"{subject} is {level(rate.value, 'share')} today{slowest}"
            yield rate, rate.in_words(claim, option)
            return
        found = self._deviation(rule)
        claim = f"{subject} has a standard deviation of {found.value:g}"
        reach = f"{self.reach(plan, rule):.3g} from its worst"
        if (worst := known_worst(plan, rule)) is None:
            yield found, found.in_words(f"{claim}, which puts its mean {reach}")
            return
        yield found, found.in_words(claim)
        mean = self._mean(plan, rule, worst)
        yield mean, mean.in_words(f"{subject} has a mean of {mean.value:.4g}, {reach}")


def _said(found: Input, claim: str, option: str = "") -> Said:
    return found, found.in_words(claim.format(found.value), option)


def _by_rule(rules: Sequence[Rule], of: Callable[[Rule], Input], claim: str) -> Iterator[Said]:
    """In one line, unless the rules differ."""
    found = [of(rule) for rule in rules]
    if len(alike := {each.model_copy(update={"of": ""}) for each in found}) == 1:
        yield _said(alike.pop(), claim)
        return
    for rule, each in zip(rules, found, strict=True):
        yield each, each.in_words(f"for {_subject(rule)}, {claim.format(each.value)}")


def _subject(rule: Rule) -> str:
    return rule.label + (f" on {rule.stratum} questions" if rule.stratum else "")


def is_sampled(plan: Plan, rule: Rule) -> bool:
    return any(map(metrics.is_sampled, plan.metrics[rule.name].feeds))


def _keys(rule: Rule) -> list[str]:
    return [f"{rule.name}:{rule.stratum}", rule.name] if rule.stratum else [rule.name]


def _first(given: Mapping[str, float], rule: Rule) -> float | None:
    return next((given[key] for key in _keys(rule) if key in given), None)


def _takes_rate(plan: Plan, rule: Rule) -> bool:
    """A score may be yes-or-no or an amount, and only its values tell."""
    return rule.name.startswith("score.") or not (rule.quantile or plan.is_amount(rule))
