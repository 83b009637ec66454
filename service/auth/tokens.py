"""Who a token belongs to. Nothing here blocks, so a halt can be authorised in an outage."""

import hmac
from dataclasses import dataclass

from stopline.service.auth.roles import ADMIN, PERMISSIONS, Permission, Role
from stopline.service.auth.ticket_keys import TicketKeys
from stopline.service.auth.token_store import TokenStore, digest_of


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role

    def may(self, permission: Permission) -> bool:
        return permission in PERMISSIONS[self.role]


class Tokens:
    def __init__(self, admin_token: str, named: TokenStore | None = None) -> None:
        self._admin_digest, self._named = digest_of(admin_token), named
        self.ticket_keys = TicketKeys(admin_token, named)

    def caller(self, token: str) -> Caller | None:
        digest = digest_of(token)
        if token and hmac.compare_digest(digest, self._admin_digest):
            return Caller(ADMIN, "admin")
        # The time that this lookup takes can tell only about a hash.
        found = self._named.by_digest.get(digest) if self._named else None
        if found is None:
            return None
        self.ticket_keys.learn(found, token)
        return Caller(found.name, found.role)

    def session_key(self, name: str) -> tuple[Caller, bytes] | None:
        """The holder of the token of this name, and a secret that ends when the token does.

        It depends on the admin token too, so that reading the store is not enough to forge one.
        """
        if name == ADMIN:
            caller, digest = Caller(ADMIN, "admin"), self._admin_digest
        elif self._named and (found := self._named.by_name.get(name)):
            caller, digest = Caller(found.name, found.role), found.digest
        else:
            return None
        return caller, hmac.digest(self._admin_digest.encode(), digest.encode(), "sha256")
