"""Tells Stopline who may read what. A real connector does this at each sync."""

from handbook import GROUPS, PAGES

from stopline_client import Stopline

with Stopline() as stopline:
    for page in PAGES.values():
        stopline.acl(page.id, allow=page.metadata["readers"])
    for user, groups in GROUPS.items():
        stopline.member(user=user, groups=groups)
