"""One language's sentences, from its catalogue, and its ways with numbers and names."""

import math
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from string import Formatter
from typing import TYPE_CHECKING, Any

from stopline.analysis import text as words
from stopline.analysis.text import Scale
from stopline.dashboards.document.formats import Lang
from stopline.dashboards.document.model import Column, Kind
from stopline.dashboards.document.text import Name, Text, Words, join

if TYPE_CHECKING:  # `stopline halt` words its reply here, and the plan's model is slow to load
    from stopline.analysis.plan.model import Rule

UNKNOWN = "–"

_TIME_UNITS = [("day", 86_400), ("hour", 3_600), ("minute", 60)]


class Language:
    """A terse one is for a terminal: it calls things by the ids that plans and options use, and
    does not explain them."""

    def __init__(self, code: Lang, catalogue: Mapping[str, str], terse: bool) -> None:
        self.code, self.catalogue, self.terse = code, catalogue, terse

    def __call__(self, key: str, /, **fields: Words | int) -> Text:
        """In an entry, `{field!c}` begins with a capital."""
        pieces: list[Words] = []
        for literal, field, _, conversion in Formatter().parse(self.catalogue[key]):
            value = fields[field] if field else ""
            value = f"{value:,}" if isinstance(value, int) else value
            pieces += [literal, capital(value) if conversion else value]
        return join(pieces)

    def has(self, key: str) -> bool:
        return key in self.catalogue

    def gloss(self, key: str) -> Words:
        """An explanation for a newcomer."""
        return "" if self.terse else self(key)

    def columns(self, *keys: str, kind: Kind = "text") -> list[Column]:
        return [Column(self(key), kind) for key in keys]

    def term(self, family: str, name: str) -> Words:
        """A name that the product knows, in this language. Any other stays as it is."""
        key = f"{family}.{name}"
        return self(key) if self.has(key) and not self.terse else Name(name)

    def listing(
        self, items: Sequence[Words], most: int = 5, separator: str = ", ", total: int = 0
    ) -> Text:
        """`total` is how many there are, if `items` is only the first of them."""
        shown, more = join(items[:most], separator), max(total, len(items)) - len(items[:most])
        return self("format.and_more", items=shown, n=more) if more > 0 else shown

    def every(self, items: Iterable[Words]) -> Text:
        """For a list that the plan or the product bounds."""
        return join(items, ", ")

    def count(self, number: int, noun: str) -> Text:
        return self(f"count.{noun}.{'one' if number == 1 else 'many'}", n=number)

    def duration(self, seconds: float) -> Text:
        for unit, length in _TIME_UNITS:
            if seconds >= 2 * length or seconds == length:
                return self.count(round(seconds / length), unit)
        return self.count(math.ceil(seconds), "second")

    def step(self, step: int, ramp: Sequence[float], key: str = "head.step") -> Text:
        return self(key, step=step, steps=len(ramp), share=f"{ramp[step - 1]:g}%")

    def level(self, value: float | None, scale: Scale) -> str:
        return UNKNOWN if value is None else words.level(value, scale).replace("-", "−")

    def change(self, value: float, scale: Scale, *, unit: bool = True) -> Text:
        """With its sign, for a table: +2.8 pt."""
        number = words.change(value, scale, signed=bool(value), unit=False)
        if scale == "ms":  # no finer than the times that it stands beside
            number = f"{round(value):+,}" if round(value) else "0"
        number = number.replace("-", "−")
        return self(f"format.short.{scale}", number=number) if unit else join([number])

    def bounds(self, low: float, high: float, scale: Scale, key: str = "metrics.bounds") -> Text:
        ends = [self.change(end, scale, unit=False) for end in (low, high)]
        return self(key, low=ends[0], high=ends[1])

    def size(self, value: float, scale: Scale) -> Text:
        """Without its sign, for a sentence: 2.8 points."""
        number = words.change(abs(value), scale, signed=False, unit=False)
        return self(f"format.long.{scale}", number=number)

    def metric_name(self, name: str) -> Words:
        family, _, member = name.partition(".")
        measure, _, k = name.partition("@")
        if self.terse or self.has(f"metric.{name}"):
            return self.term("metric", name)
        if member and self.has(f"metric_family.{family}"):
            return self(f"metric_family.{family}", name=Name(member))
        if k and self.has(f"metric_at_k.{measure}"):
            return self(f"metric_at_k.{measure}", k=k)
        return Name(name)

    def metric(self, rule: "Rule", stratum: str | None = None) -> Words:
        name = self.metric_name(rule.name)
        if rule.quantile is not None:
            name = self("subject.quantile", metric=name, p=f"{rule.quantile * 100:.10g}")
        elif rule.over_ms is not None:
            name = self("subject.over", metric=name, limit=self.level(rule.over_ms, "ms"))
        if stratum is None:
            return name
        return self("subject.stratum", metric=name, stratum=self.stratum(stratum))

    def stratum(self, label: str) -> Words:
        from stopline.analysis.plan.model import UNLABELLED

        return self("subject.unlabelled") if label == UNLABELLED else Name(label)

    def critical_rule(self, rule: str) -> Words:
        kind = rule.removeprefix("critical.")
        if self.terse or self.has(f"critical.name.{kind}"):
            return self.term("critical.name", kind)
        return self("critical.other", kind=Name(kind))


def capital(text: Words) -> Words:
    """Users' names keep their case."""
    if isinstance(text, Text) and text.parts:
        return join([capital(text.parts[0]), *text.parts[1:]])
    return text[:1].upper() + text[1:] if isinstance(text, str) else text


@cache
def language(code: Lang, *, terse: bool = False) -> Language:
    file = files("stopline.dashboards") / "templates" / "words" / f"{code}.toml"
    return Language(code, dict(_flatten(tomllib.loads(file.read_text("utf-8")))), terse)


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
