"""The named tokens. The store has their hashes, and each replica a copy that it keeps fresh."""

import hashlib
import logging
import re
import secrets
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence

import msgspec

from stopline.analysis.errors import UserError
from stopline.analysis.rollout import SYSTEM, RefusedError
from stopline.analysis.text import nearest, quote
from stopline.collector.records import tokens as table
from stopline.collector.store.client import Store
from stopline.service.auth.roles import ADMIN, Role
from stopline.service.journal import Journal

logger = logging.getLogger("stopline")

MOST_TOKENS = 1_000
PREFIX = "stl_"  # so that a scanner for leaked secrets can tell one

_NAME = re.compile(r"[a-z0-9][a-z0-9._@-]{0,63}")
_COPY = "tokens"


class Token(msgspec.Struct, frozen=True):
    name: str
    role: Role
    digest: str
    created_at: float
    created_by: str
    revoked_at: float | None = None
    revoked_by: str | None = None
    sealed_keys: tuple[str, ...] = ()
    """The key of its tickets, once for each admin token that has sealed it."""


def digest_of(secret: str) -> str:
    """A token is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and not text.startswith(PREFIX)


class TokenStore:
    """Reading the attributes never blocks. Methods but `add_key` do, and raise StoreError."""

    def __init__(self, store: Store, journal: Journal, clock: Callable[[], float]) -> None:
        self._store, self._journal, self._clock = store, journal, clock
        self._rows: int | None = None
        self._reading = threading.Lock()
        self._new_keys = deque[table.Entry]()
        self._publish(journal.read(_COPY, msgspec.json.Decoder(list[Token]).decode).get(_COPY, []))

    def refresh(self) -> None:
        with self._reading:
            if table.size(self._store) == self._rows:
                return
            rows = table.read(self._store)
            tokens: dict[str, Token] = {}
            for name, role, digest, time, actor, revokes, sealed_key in rows:
                made = tokens.setdefault(digest, Token(name, role, digest, time, actor))
                if sealed_key:
                    keys = (*made.sealed_keys, sealed_key)
                    tokens[digest] = msgspec.structs.replace(made, sealed_keys=keys)
                if revokes:
                    tokens[digest] = msgspec.structs.replace(
                        made, revoked_at=time, revoked_by=actor
                    )
            # A revocation stands even if the store loses it.
            tokens |= {t.digest: t for t in self.all if t.revoked_at and t.digest in tokens}
            self._publish(list(tokens.values()))
            self._rows = len(rows)
            self._journal.save(_COPY, msgspec.json.encode(self.all))

    def add_key(self, token: Token, sealed_key: str) -> None:
        """The next `sync` stores it."""
        if sealed_key not in token.sealed_keys:
            made = (token.name, token.role, token.digest, token.created_at, token.created_by)
            self._new_keys.append(table.Entry(*made, revokes=False, sealed_key=sealed_key))

    def sync(self) -> None:
        try:
            with self._reading:
                while self._new_keys:
                    table.append(self._store, self._new_keys[0].sealed_key, self._new_keys[0])
                    self._new_keys.popleft()
        finally:
            self.refresh()  # a store that takes no writes can still tell of a revocation

    def create(self, name: str, role: Role, actor: str) -> str:
        """The secret, which is kept nowhere."""
        if not _is_name(name):
            raise UserError(
                "a token's name is 1 to 64 of a-z, 0-9, . _ @ and -, such as assistant-prod"
            )
        if name in (ADMIN, SYSTEM):
            raise UserError(f"the audit log already uses the name {name}; choose another")
        self.refresh()
        if len(self.by_name) >= MOST_TOKENS:
            raise RefusedError(f"there are {MOST_TOKENS:,} tokens already; revoke some")
        secret = PREFIX + secrets.token_urlsafe(32)
        # While the name is in use its slot is taken, however many replicas ask at once.
        earlier = sum(token.name == name and token.revoked_at is not None for token in self.all)
        entry = table.Entry(name, role, digest_of(secret), self._clock(), actor, revokes=False)
        table.append(self._store, f"{name} {earlier}", entry)
        self.refresh()
        if entry.digest not in self.by_digest:
            raise RefusedError(f"there is a token named {name}; revoke it, or use another name")
        logger.info("token %s, with the role %s, created by %s", name, role, actor)
        return secret

    def revoke(self, name: str, actor: str) -> Token:
        """Revoking it again changes nothing."""
        self.refresh()
        if token := self.by_name.get(name):
            entry = table.Entry(name, token.role, token.digest, self._clock(), actor, revokes=True)
            table.append(self._store, token.digest, entry)
            self.refresh()
            logger.info("token %s revoked by %s", name, actor)
        named = [token for token in self.all if token.name == name]
        if not named:
            raise UserError(self._no_such(name))
        return named[-1]

    def _no_such(self, name: str) -> str:
        if name == ADMIN:
            return "the admin token is the server's STOPLINE_TOKEN; restart it with another"
        if not _is_name(name):  # it may be the secret itself
            return "that is not a token's name; `stopline token list` shows them"
        remedy = nearest(name, self.by_name) if self.by_name else "none is in use"
        return f"there is no token named {quote(name)}; {remedy}"

    def _publish(self, tokens: Sequence[Token]) -> None:
        live = [token for token in tokens if token.revoked_at is None]
        self.all = tokens
        self.by_digest: Mapping[str, Token] = {token.digest: token for token in live}
        self.by_name: Mapping[str, Token] = {token.name: token for token in live}
