"""A unit's arm, from what this process knows at this moment."""

import copy
from collections.abc import Mapping
from typing import Any

from stopline_client.link import Link
from stopline_client.routing import Assignment, Audience, attributes_of
from stopline_client.tally import Tally


def assign(link: Link, experiment: str, ids: Mapping[str, Any], fallback: str) -> Assignment:
    """`ids` are cleaned fields of a request.

    An archived experiment keeps serving its winner, not enrolled, but without a lease even that is
    the baseline.
    """
    table = link.feed.table
    route = table.routes.get(experiment)
    if route is None:
        if table.lease_seconds:
            link.tally.problem(f"no experiment is named {experiment!r}", "it gets the fallback")
        return Assignment(fallback, False, None, {})
    try:
        unit = ids.get(route.unit_field)
        leased = link.is_watched(table) and not link.is_stopped(route)
        attributes = _attributes(route.audience, ids, link.tally) if route.audience else ids
        arm, enrolled, bucket, config = route.assign(unit, attributes, leased=leased)
        if unit is None and (route.audience or route).enrolled:
            link.tally.problem(f"{experiment!r} needs the {route.unit}", "it gets the baseline")
        return Assignment(arm, enrolled, bucket, _own_copy(config))
    except Exception as error:
        link.tally.problem(f"the config of {experiment!r} cannot be used", repr(error))
        return Assignment(fallback, False, None, {})


def _attributes(audience: Audience, ids: Mapping[str, Any], tally: Tally) -> Mapping[str, object]:
    given = ids.get("attributes") or {}
    found = attributes_of(ids.get("user"), ids.get("org"), given)
    if not given and audience.attributes.keys() - found.keys():
        tally.problem("an audience needs `attributes`", "without them a user gets the baseline")
    return found


def _own_copy(config: Mapping[str, Any]) -> dict[str, Any]:
    """A caller that changes its config must not change everyone's."""
    return {
        key: copy.deepcopy(value) if isinstance(value, dict | list) else value
        for key, value in config.items()
    }
