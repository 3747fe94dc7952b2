"""API keys, and the logins that browsers trade them for.

A secret has 256 random bits, so a plain SHA-256 protects it as well as a slow hash would.
"""

import hashlib
import secrets
from collections.abc import Collection
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator
from sqlalchemy import delete, exists, or_, select, update
from sqlalchemy.orm import Session

from fusewright.optimizer.options import Label
from fusewright.store.errors import ConflictError, NotFoundError
from fusewright.store.tables import Key, Login, Role, now

LOGIN_LIFETIME = timedelta(days=14)
NO_ADMIN = (
    "No admin key is in use, so nobody can manage keys from a browser or the API. "
    "Run `fusewright keys create NAME` on the server to make one."
)
# A write for every request would cost more than the request.
_LAST_USE_GRAIN = timedelta(minutes=1)
_IN_USE = Key.revoked_at.is_(None)


def _trimmed(name: str) -> str:
    if not name.strip():
        raise ValueError("a key's name must not be blank; say who or what will use it")
    return name.strip()


KeyName = Annotated[Label, AfterValidator(_trimmed)]


def create(session: Session, name: str, role: Role | None) -> tuple[Key, str]:
    """Also returns the secret, which cannot be shown again. It holds the key's id.

    By default it is an admin's while no other is, and otherwise it may submit.
    """
    role = role or (Role.SUBMIT if has_admin(session) else Role.ADMIN)
    key_id = secrets.token_hex(4)
    secret = f"fw_{key_id}_{secrets.token_hex(32)}"
    key = Key(id=key_id, name=name, role=role, sha256=_hash(secret))
    session.add(key)
    session.flush()
    return key, secret


def ever_created(session: Session) -> bool:
    return bool(session.scalar(select(exists().select_from(Key))))


def has_admin(session: Session) -> bool:
    return bool(session.scalar(select(exists().where(Key.role == Role.ADMIN, _IN_USE))))


def every(session: Session) -> list[Key]:
    """Newest first, the revoked too."""
    return list(session.scalars(select(Key).order_by(Key.created_at.desc())))


def revoke(session: Session, id_or_name: str) -> Key:
    named = or_(Key.id == id_or_name, (Key.name == id_or_name) & _IN_USE)
    found = session.scalars(select(Key).where(named)).all() if id_or_name.isprintable() else []
    if not found:
        raise NotFoundError(
            f"No key in use has the id or name '{id_or_name:.80}'. "
            "`fusewright keys list` and /v1/keys list them."
        )
    if len(found) > 1:
        ids = ", ".join(key.id for key in found)
        raise ConflictError(f"Several keys are called '{id_or_name}'. Name one by its id: {ids}.")
    found[0].revoked_at = found[0].revoked_at or now()
    return found[0]


def revoked_among(session: Session, key_ids: Collection[str]) -> set[str]:
    return set(session.scalars(select(Key.id).where(Key.id.in_(key_ids), ~_IN_USE)))


def for_secret(session: Session, secret: str) -> Key | None:
    return session.scalar(select(Key).where(Key.sha256 == _hash(secret), _IN_USE))


def log_in(session: Session, key: Key) -> str:
    """A token for a cookie. It ends with its lifetime, at `log_out`, or with the key."""
    session.execute(delete(Login).where(Login.expires_at < now()))
    token = secrets.token_urlsafe(32)
    session.add(Login(sha256=_hash(token), key_id=key.id, expires_at=now() + LOGIN_LIFETIME))
    return token


def log_out(session: Session, token: str) -> None:
    session.execute(delete(Login).where(Login.sha256 == _hash(token)))


def for_login(session: Session, token: str) -> Key | None:
    login = select(Key).join(Login).where(Login.sha256 == _hash(token), Login.expires_at > now())
    return session.scalar(login.where(_IN_USE))


def is_use_worth_noting(key: Key) -> bool:
    return key.last_used_at is None or now() - key.last_used_at > _LAST_USE_GRAIN


def note_use(session: Session, key: Key) -> None:
    session.execute(update(Key).where(Key.id == key.id).values(last_used_at=now()))


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
