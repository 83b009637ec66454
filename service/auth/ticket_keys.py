"""The keys that sign feedback tickets: one for each token that may send events.

A key follows from the token itself and not from its stored hash, or whoever read the store or a
backup could sign. So a replica learns a key when it sees the token, and leaves it in the store for
the others and for a restart, sealed under the admin token. After a change of admin token, the
token's next use seals it again.
"""

import hashlib
import hmac
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from stopline.service.auth.roles import ADMIN, PERMISSIONS
from stopline.service.auth.token_store import Token, TokenStore, digest_of
from stopline_client.tickets import id_of, key_of


class Signer(NamedTuple):
    name: str
    key: bytes
    is_revoked: bool = False


class TicketKeys:
    """Nothing here does I/O."""

    def __init__(self, admin_token: str, named: TokenStore | None) -> None:
        self._admin_digest, self._named = digest_of(admin_token), named
        self._own: dict[str, Signer] = {}
        with suppress(ValueError):  # it is too short to sign
            self._own[id_of(key_of(admin_token))] = Signer(ADMIN, key_of(admin_token))
        self._learnt: set[str] = set()
        self._unsealed: tuple[Sequence[Token], Mapping[str, Signer]] = ((), {})

    def learn(self, token: Token, secret: str) -> None:
        """Its tickets work from the next `sync` of the named tokens."""
        if self._named and token.digest not in self._learnt and "send" in PERMISSIONS[token.role]:
            self._named.add_key(token, self._toggle_seal(token, key_of(secret)).hex())
            self._learnt.add(token.digest)

    def signer(self, key_id: str) -> Signer | None:
        if self._named and (tokens := self._named.all) is not self._unsealed[0]:
            # What another admin token sealed comes out as a key that nobody has.
            signers = (
                Signer(t.name, self._toggle_seal(t, bytes.fromhex(key)), t.revoked_at is not None)
                for t in tokens
                for key in t.sealed_keys
            )
            self._unsealed = tokens, {id_of(signer.key): signer for signer in signers}
        return self._own.get(key_id) or self._unsealed[1].get(key_id)

    def _toggle_seal(self, token: Token, key: bytes) -> bytes:
        """Each pad only ever covers one key. With no checksum, the store confirms no guess."""
        pad = hmac.digest(self._seal, token.digest.encode(), "sha256")
        return bytes(a ^ b for a, b in zip(key, pad, strict=True))

    @cached_property
    def _seal(self) -> bytes:
        # A person may have chosen the admin token, and a backup and a ticket can test guesses.
        return hashlib.scrypt(self._admin_digest.encode(), salt=b"stopline", n=1 << 14, r=8, p=1)
