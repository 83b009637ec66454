"""Sums over units from which every estimate follows. They add, so a look can update them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse

from stopline.analysis.stats.facts import Floats, Ints, Mask

Weighting = Literal["capped", "plain", "busy"]

CAP = 0.05
"""ρ in the weight 1 / (1 + ρ(n − 1)): one unit counts for at most 20 requests in a step."""
BUSY_CAP = 0.01
LEAST_WEIGHT = 1e-6
"""Less is what is left when sums are taken out again."""

_LARGEST_DENSE = 4_000_000


def weight_of(requests: Ints, weighting: Weighting) -> Floats:
    """Of one request, by how many its unit has in the step.

    `busy` is 0 for a single request and highest at a hundred, and a unit's total stays under 400.
    """
    if weighting == "plain":
        return np.ones(len(requests))
    if weighting == "capped":
        return 1 / (1 + CAP * (requests - 1))
    damped = 1 / (1 + BUSY_CAP * (requests - 1))
    return 4 * damped * (1 - damped)


@dataclass(frozen=True)
class Layout:
    """Where each request belongs. Units are numbered from 0, and each is in one arm."""

    shape: tuple[int, int, int]  # arms, steps, strata
    unit: Ints
    step: Ints
    stratum: Ints
    arm_of_unit: Ints
    opens: Mask | None = None
    """Which are opening questions, if not all."""
    requests: Floats | None = None
    """How many each row stands for, if rows are groups of one unit's requests in one cell."""

    def where(self, kept: Mask) -> "Layout":
        """Of single requests."""
        if kept.all():
            return self
        rows = np.flatnonzero(kept)
        opens = None if self.opens is None else self.opens[rows]
        return Layout(
            self.shape,
            self.unit[rows],
            self.step[rows],
            self.stratum[rows],
            self.arm_of_unit,
            opens,
        )

    @cached_property
    def arm(self) -> Ints:
        return self.arm_of_unit[self.unit]

    @cached_property
    def cell(self) -> Ints:
        return self.step * self.shape[2] + self.stratum

    @cached_property
    def in_step(self) -> Ints:
        """How many requests each one's unit has in its step.

        A baseline unit has been enrolled for longer than a candidate unit, so a count over all
        steps would weigh down busy users more in one arm than in the other.
        """
        return self._in_step(self.requests)

    @property
    def openings_in_step(self) -> Ints:
        """Re-asks must not make a unit busy, or being badly served would."""
        return np.maximum(self._in_step(self.opens), 1)

    def _in_step(self, counted: Floats | Mask | None) -> Ints:
        unit_step = self.unit * self.shape[1] + self.step
        return np.asarray(np.bincount(unit_step, counted)[unit_step], np.int64)

    def by_cell(self, terms: Floats | Mask | None = None) -> Floats:
        """Their sums, or else the counts."""
        sums = np.bincount(
            self._slot, self.requests if terms is None else terms, math.prod(self.shape)
        )
        return sums.astype(np.float64).reshape(self.shape)

    def by_unit(self, terms: Floats | Mask | None = None) -> Floats:
        """The same by unit, step and stratum."""
        shape = (len(self.arm_of_unit), *self.shape[1:])
        slot = self.unit * math.prod(shape[1:]) + self.cell
        sums = np.bincount(slot, self.requests if terms is None else terms, math.prod(shape))
        return sums.astype(np.float64).reshape(shape)

    @cached_property
    def _slot(self) -> Ints:
        return self.arm * (self.shape[1] * self.shape[2]) + self.cell


@dataclass(frozen=True)
class Moments:
    """Of one series y with weights w. Each array but `gram` is indexed by arm, step, stratum.

    The estimate is of z: y less what the unit's history predicts, if anything.
    """

    count: Floats
    plain_total: Floats  # Σy
    weight: Floats  # Σw
    total: Floats  # Σwz
    squares: Floats  # Σwz²
    raw_total: Floats  # Σwy
    raw_squares: Floats  # Σwy²
    weight_squares: Floats  # Σw²
    gram: Floats
    """Per arm, Σvvᵀ over units, where v holds the unit's Σwz in each cell and then its Σw."""

    fractions: int
    """How many values of y are neither 0 nor 1."""

    def unstratified(self) -> "Moments":
        return self.merged(1, np.ones(self.count.shape))

    def share_in(self, stratum: int) -> "Moments":
        """The unstratified moments of the series "this request is in that stratum"."""
        return self.of_flags(np.arange(self.count.shape[2]) == stratum).unstratified()

    def of_flags(self, inside: Mask) -> "Moments":
        """Those of the series that is 1 in some strata, and 0 in the others."""
        weight, cells = self.weight * inside, self.count[0].size
        mapping = np.eye(2 * cells)
        mapping[:cells] = mapping[cells:] * np.tile(inside, self.count.shape[1])[:, None]
        sums = dict.fromkeys(("total", "squares", "raw_total", "raw_squares"), weight)
        gram = mapping @ self.gram @ mapping.T
        return replace(self, **sums, plain_total=self.count * inside, gram=gram, fractions=0)

    def merged(self, strata: int, factor: Floats, counted: Floats | None = None) -> "Moments":
        """With stratum s put into s mod `strata`, and each cell's weights times its `factor`.

        `counted` is the factor of its count, if that is another.
        """
        arms, steps, _ = self.count.shape
        counted = factor if counted is None else counted

        def added(sums: Floats) -> Floats:
            return np.asarray(sums.reshape(arms, steps, -1, strata).sum(axis=2))

        both = np.tile(factor.reshape(arms, -1), 2)
        gram = self.gram * both[:, :, None] * both[:, None, :]
        gram = gram.reshape(arms, *(2 * steps, factor.shape[2] // strata, strata) * 2)
        return Moments(
            count=added(self.count * counted),
            plain_total=added(self.plain_total * counted),
            weight=added(self.weight * factor),
            total=added(self.total * factor),
            squares=added(self.squares * factor),
            raw_total=added(self.raw_total * factor),
            raw_squares=added(self.raw_squares * factor),
            weight_squares=added(self.weight_squares * factor**2),
            gram=gram.sum(axis=(2, 5)).reshape(arms, 2 * steps * strata, -1),
            fractions=self.fractions,
        )


@dataclass(frozen=True, eq=False)
class Terms:
    """A series, before its requests are weighted by how busy their units are."""

    layout: Layout
    y: Floats
    """Where rows are groups it is Σy, and the next two are given."""
    squares: Floats | None = None
    fractions: Floats | None = None

    def by_unit(self) -> Floats:
        """Sums by unit, step and stratum, which add over requests. `of_units` reads them."""
        terms = None, self.y, self.y * self.y, (self.y != 0) & (self.y != 1)
        return np.stack([self.layout.by_unit(each) for each in terms], axis=-1)

    @staticmethod
    def of_units(sums: Floats, arms: int, arm_of_unit: Ints) -> "Terms":
        unit, step, stratum = filled = np.nonzero(sums[..., 0])
        requests, *rest = sums[filled].T
        shape = arms, sums.shape[1], sums.shape[2]
        return Terms(Layout(shape, unit, step, stratum, arm_of_unit, requests=requests), *rest)

    def weights(self, weighting: Weighting) -> Floats:
        layout = self.layout
        return weight_of(
            layout.openings_in_step if weighting == "busy" else layout.in_step, weighting
        )

    def weighted(self, w: Floats, x: Floats | None = None) -> Moments:
        """`w` weighs each of a row's requests, and `x` is what each unit's history predicts."""
        layout, y, n = self.layout, self.y, self.layout.requests
        wn, wy = w if n is None else w * n, w * y
        wyy = wy * y if self.squares is None else w * self.squares
        raw_total, raw_squares = layout.by_cell(wy), layout.by_cell(wyy)
        wz, total, squares = wy, raw_total, raw_squares
        if x is not None:
            wz = wy - wn * (predicted := x[layout.unit])
            total, squares = layout.by_cell(wz), layout.by_cell(wyy - predicted * (wy + wz))
        fractions = (y != 0) & (y != 1) if self.fractions is None else self.fractions
        return Moments(
            count=layout.by_cell(),
            plain_total=layout.by_cell(y),
            weight=layout.by_cell(wn),
            total=total,
            squares=squares,
            raw_total=raw_total,
            raw_squares=raw_squares,
            weight_squares=layout.by_cell(w * wn),
            gram=_gram(layout, wz, wn),
            fractions=round(fractions.sum()),
        )


def accumulate(layout: Layout, y: Floats, weighting: Weighting, x: Floats | None = None) -> Moments:
    """Reduces one value per request."""
    terms = Terms(layout, y)
    return terms.weighted(terms.weights(weighting), x)


def weighted(layout: Layout, y: Floats, w: Floats) -> Moments:
    return Terms(layout, y).weighted(w)


def _gram(layout: Layout, wz: Floats, w: Floats) -> Floats:
    (arms, steps, strata), unit, cell = layout.shape, layout.unit, layout.cell
    cells, units = steps * strata, len(layout.arm_of_unit)
    terms, width = np.concatenate([wz, w]), 2 * cells
    in_arm = [layout.arm_of_unit == arm for arm in range(arms)]
    if units * width <= _LARGEST_DENSE:
        slot = unit * width + cell
        dense = np.bincount(np.concatenate([slot, slot + cells]), terms, units * width)
        dense = dense.reshape(units, width)
        return np.array([(v := dense.compress(its, 0)).T @ v for its in in_arm], dtype=np.float64)
    rows, columns = np.concatenate([unit, unit]), np.concatenate([cell, cell + cells])
    vectors = sparse.csr_array((terms, (rows, columns)), shape=(units, width))
    return np.array([((v := vectors[members]).T @ v).toarray() for members in in_arm])
