"""/v1/keys: for admins."""

import structlog
from fastapi import APIRouter, Request, Response

from fusewright.app.access import ADMIN, Admin
from fusewright.app.dependencies import Records
from fusewright.app.forms import read_json
from fusewright.app.openapi import json_body
from fusewright.app.problems import documented
from fusewright.app.schemas import Key, KeyRequest, Keys, NewKey, RevokedKey
from fusewright.store import keys
from fusewright.store.errors import ConflictError
from fusewright.store.tables import Role

router = APIRouter(prefix="/v1/keys", tags=["keys"], dependencies=[ADMIN])

log = structlog.get_logger()


@router.post(
    "",
    status_code=201,
    responses=documented({409: "The first key is not an admin's"}),
    openapi_extra=json_body(KeyRequest),
)
async def create_key(request: Request, response: Response, records: Records, by: Admin) -> NewKey:
    """From the first key on, every request needs one. So the first must be an admin's."""
    wanted = await read_json(request, KeyRequest)
    role = wanted.role if "role" in wanted.model_fields_set else None
    if by.key is None and role not in (None, Role.ADMIN):
        raise ConflictError(
            "From the first key on, every request needs one, and only an admin can make more. "
            "Create a key with the role 'admin' first."
        )
    key, secret = await records(keys.create, wanted.name, role)
    log.info("Key created", created=key.id, role=key.role.value, key=by.key_id)
    response.headers["Cache-Control"] = "no-store"
    return NewKey(**dict(Key.model_validate(key)), key=secret)


@router.get("")
async def list_keys(records: Records) -> Keys:
    """Newest first, the revoked too."""
    return Keys.model_validate({"items": await records(keys.every)})


@router.post("/{key_id}/revoke", responses=documented({404: "No such key"}))
async def revoke_key(key_id: str, records: Records, by: Admin) -> RevokedKey:
    """It takes effect at once, also where a browser has logged in with the key."""
    key = await records(keys.revoke, key_id)
    log.info("Key revoked", revoked=key.id, key=by.key_id)
    warning = None if await records(keys.has_admin) else keys.NO_ADMIN
    return RevokedKey(**dict(Key.model_validate(key)), warning=warning)
