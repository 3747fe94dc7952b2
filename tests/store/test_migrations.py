from contextlib import ExitStack

import pytest
from alembic import op
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, select, text

from fusewright.store import events, jobs, uploads, views
from fusewright.store.database import Database
from fusewright.store.errors import SetupError
from fusewright.store.tables import Base, Blob, Candidate
from testbed.processes import Command

TIME = "'2026-01-15 09:30:00.120000'"
FIRST_REVISION_ROWS = [
    "INSERT INTO uploads (id, kind, name, sha256, size, created_at)"
    f" VALUES ('0a', 'model', 'net.onnx', 'of-model', 7, {TIME})",
    "INSERT INTO jobs (id, model_id, plan_sha256, options, status, progress, created_at, attempts,"
    """ fence) VALUES ('0b', '0a', 'of-plan', '{"tags": ["x"]}', 'succeeded', 1,"""
    f" {TIME}, 1, 1)",
    "INSERT INTO tags (job_id, tag) VALUES ('0b', 'x')",
    "INSERT INTO events (job_id, time, status, progress, message)"
    f" VALUES ('0b', {TIME}, 'succeeded', 1, 'Done')",
    "INSERT INTO artifacts (job_id, name, sha256, position, size, crc32, bundle_format) VALUES"
    " ('0b', 'model.onnx', 'of-result', 0, 5, 0, NULL), ('0b', 'bundle.zip', 'none', 1, 9, 0, 1)",
]


@pytest.fixture
def url(stack, tmp_path):
    return stack.postgresql.new_database() if stack else f"sqlite:///{tmp_path}/records.db"


@pytest.fixture
def database(url):
    database = Database(url)
    yield database
    database.engine.dispose()


def upgrade_after(database, later):
    """Stores the first revision's rows, and then the statements of each later revision."""
    for revision, statements in ({"0001": FIRST_REVISION_ROWS} | later).items():
        database.migrate(revision)
        with database.transaction() as session:
            for statement in statements:
                session.execute(text(statement))
    database.migrate()


def assert_as_declared(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        # Alembic does not compare primary keys.
        for table in Base.metadata.sorted_tables:
            built = inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert built == [column.name for column in table.primary_key]


def test_processes_that_start_at_once_build_the_declared_tables(url, database, tmp_path):
    with ExitStack() as stack:
        # In folders of their own, as on several hosts, where no lock file helps.
        commands = [
            stack.enter_context(
                Command(tmp_path, "migrate", "--data-dir", name, FUSEWRIGHT_DATABASE_URL=url)
            )
            for name in "abc"
        ]
        assert [each.process.wait(90) for each in commands] == [0] * 3, commands[0].output
    assert_as_declared(database)


def test_what_the_first_revision_stored_is_whole_after_the_upgrade(database):
    upgrade_after(database, {})
    assert_as_declared(database)
    with database.transaction() as session:
        [job] = jobs.search(session, jobs.JobQuery(tag=["x"])).items
        shown = views.Job.of(job)
        assert (shown.model_name, shown.kind, job.target) == ("net.onnx", "optimization", "cpu")
        assert [artifact.name for artifact in shown.artifacts] == ["model.onnx", "bundle.zip"]
        assert events.log_of(session, job.id).endswith("Done\n")
        assert set(session.scalars(select(Blob.sha256))) == {"of-model", "of-plan", "of-result"}


def test_measurements_from_before_the_workloads_metrics_keep_their_figures(database):
    candidate = (
        "INSERT INTO candidates (job_id, position, name, precision, native, quantized_layers,"
        " within_budget, size_bytes, size_ratio, samples, cosine)"
        " VALUES ('0b', 0, 'int8', 'int8', false, 2, true, 5, 0.25, 40, 0.99)"
    )
    upgrade_after(database, {"0003": [candidate]})
    with database.transaction() as session:
        row = session.scalars(select(Candidate)).one()
        assert (row.cosine, row.kl, row.spectral_db) == (0.99, None, None)


def test_names_from_before_the_folded_ones_are_found_in_any_case(database):
    named = [
        "UPDATE jobs SET name = 'Straße', version = '2026.12', candidate_id = '0a'",
        "UPDATE uploads SET name = 'Ärger.onnx'",
    ]
    upgrade_after(database, {"0004": named})
    with database.transaction() as session:
        [job] = jobs.search(session, jobs.JobQuery(q="STRASSE 2026.12 against ärger X")).items
        assert job.folded_name == "strasse"
        found = uploads.search(session, job.model.kind, uploads.UploadQuery(), "äRGER")
        assert [(each.id, each.key_id) for each in found.items] == [("0a", None)]


def test_a_migration_that_dies_leaves_nothing_half_built(database, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(op, "drop_table", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            database.migrate()
    assert inspect(database.engine).get_table_names() == []
    database.migrate()
    assert_as_declared(database)


def test_a_database_from_a_newer_release_is_refused(database):
    database.migrate()
    with database.transaction() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match=r"newer release.*Upgrade Fusewright"):
        database.migrate()
