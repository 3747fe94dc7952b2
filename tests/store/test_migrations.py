import pytest
from alembic import op
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, text

from store.backends import open_backends
from store.database import Database
from store.errors import SetupError
from store.tables import Base
from tests.backends import embedded_settings


def test_migrations_build_the_tables_that_the_code_declares(backends):
    with backends.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        # Alembic does not compare primary keys.
        for table in Base.metadata.sorted_tables:
            built = inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert built == [column.name for column in table.primary_key]


def test_a_migration_that_dies_leaves_nothing_half_built(tmp_path, monkeypatch):
    database = Database(f"sqlite:///{tmp_path}/records.db")
    with monkeypatch.context() as patch:
        patch.setattr(op, "create_index", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            database.migrate()
    assert inspect(database.engine).get_table_names() == []
    database.migrate()
    assert "jobs" in inspect(database.engine).get_table_names()


def test_a_database_from_a_newer_release_is_refused(tmp_path):
    backends = open_backends(embedded_settings(tmp_path))
    with backends.database.transaction() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match=r"newer release.*Upgrade Fusewright"):
        open_backends(backends.settings)
