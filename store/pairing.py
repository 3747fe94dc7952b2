"""Ties a blob store to its database, by an empty file whose name the database knows.

Otherwise one worker with a wrong URL would fail every job in the queue as having lost its files.
"""

import uuid

from sqlalchemy import select

from fusewright.store.blobs import Blobs
from fusewright.store.database import Database, insert_into
from fusewright.store.errors import SetupError
from fusewright.store.tables import Marker

_PLACE = "blobs"


def check_pairing(database: Database, blobs: Blobs) -> None:
    """The first store that a database meets becomes its own. Raises StoreError."""
    known = select(Marker.name).where(Marker.place == _PLACE)
    with database.transaction() as session:
        name = session.scalar(known)
    if name is None:
        proposal = f"database-{uuid.uuid4().hex}"
        blobs.put_marker(proposal)
        with database.transaction() as session:
            row = insert_into(session, Marker).values(place=_PLACE, name=proposal)
            session.execute(row.on_conflict_do_nothing())
            name = session.scalars(known).one()
    if not blobs.has_marker(name):
        raise SetupError(
            "The blob store is not the one that this database's files are in. Give every process "
            "the same FUSEWRIGHT_BLOB_URL. If you mean to go on with this one, put an empty file "
            f"called {name} at its top."
        )
