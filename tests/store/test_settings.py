import re

import pytest

from fusewright.store.backends import open_backends
from fusewright.store.errors import SetupError
from fusewright.store.settings import load_settings, misspelt_variables
from tests.backends import add_upload, embedded_settings, queue_job, settings_of, take_wake_ups
from tests.receiver import SECRET


def test_the_data_folder_comes_from_the_flag_the_environment_or_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FUSEWRIGHT_DATA_DIR", raising=False)
    assert load_settings().data_dir == tmp_path / "fusewright-data"
    monkeypatch.setenv("FUSEWRIGHT_DATA_DIR", "named")
    assert load_settings().data_dir == tmp_path / "named"
    assert load_settings(tmp_path / "flag").data_dir == tmp_path / "flag"


@pytest.mark.parametrize(
    ("hosts", "secret", "complaint"),
    [
        (
            "https://hooks.example.test",
            SECRET,
            "WEBHOOK_HOSTS: 'https://hooks.example.test' is not",
        ),
        ("*", SECRET, "not of the form HOST"),
        ("hooks.example.test", "", "WEBHOOK_SECRET: webhooks need a secret"),
        ("hooks.example.test", "whsec_c2hvcnQ=", "24 bytes or more"),
    ],
)
def test_webhook_settings_are_checked_at_the_start(monkeypatch, hosts, secret, complaint):
    monkeypatch.setenv("FUSEWRIGHT_WEBHOOK_HOSTS", hosts)
    monkeypatch.setenv("FUSEWRIGHT_WEBHOOK_SECRET", secret)
    with pytest.raises(SetupError, match=complaint) as refusal:
        load_settings()
    assert "c2hvcnQ" not in str(refusal.value)


@pytest.mark.parametrize("password", ["s3cret/tail", "s3cret#tail", "head@s3cret"])
def test_a_password_that_would_be_misread_is_refused_and_not_shown(monkeypatch, password):
    monkeypatch.setenv("FUSEWRIGHT_BROKER_URL", f"redis://:{password}@127.0.0.1/0")
    with pytest.raises(SetupError, match="BROKER_URL: percent-encode") as refusal:
        load_settings()
    assert "s3cret" not in str(refusal.value)


def test_a_process_with_another_blob_store_does_not_start_unless_that_is_meant(tmp_path):
    open_backends(embedded_settings(tmp_path))
    moved = embedded_settings(tmp_path, blob_url=str(tmp_path / "other"))
    with pytest.raises(SetupError, match="the same FUSEWRIGHT_BLOB_URL") as refusal:
        open_backends(moved)
    (tmp_path / "other" / re.search(r"database-\w+", str(refusal.value))[0]).touch()
    open_backends(moved)


def test_a_failed_start_leaves_no_connection_open(tmp_path, monkeypatch):
    disposed = []
    monkeypatch.setattr("sqlalchemy.Engine.dispose", lambda engine: disposed.append(engine.url))
    with pytest.raises(SetupError):
        open_backends(embedded_settings(tmp_path, blob_url="nonsense://"))
    assert [url.database for url in disposed] == [str(tmp_path / "fusewright.db")]


@pytest.mark.production
def test_wrong_s3_credentials_are_named_at_the_start(tmp_path, new_deployment, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(SetupError, match=r"refuses the server's credentials.*AWS_"):
        open_backends(settings_of(new_deployment(), tmp_path))


@pytest.mark.parametrize(
    ("url", "endpoint", "complaint"),
    [
        ("s3:/bucket", "https://127.0.0.1:1", "must be a folder, or s3://"),
        ("s3://bucket", "127.0.0.1:1", "AWS_ENDPOINT must start with https://"),
        ("s3://bucket", "http://127.0.0.1:1", "if AWS_ALLOW_HTTP is true"),
    ],
)
def test_s3_settings_that_cannot_work_are_refused(tmp_path, monkeypatch, url, endpoint, complaint):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "unused")
    monkeypatch.setenv("AWS_ENDPOINT", endpoint)
    monkeypatch.delenv("AWS_ALLOW_HTTP", raising=False)
    with pytest.raises(SetupError, match=complaint):
        open_backends(embedded_settings(tmp_path, blob_url=url))


@pytest.mark.production
def test_a_wrong_redis_password_is_named_at_the_start(tmp_path, stack):
    url = stack.redis.new_database().replace("//", "//nobody:wrong@")
    with pytest.raises(SetupError, match=r"password.*FUSEWRIGHT_BROKER_URL"):
        open_backends(embedded_settings(tmp_path, broker_url=url))


def test_a_misspelt_variable_is_noticed_but_not_those_of_other_commands(monkeypatch):
    for name in ("RETENTION_DAY", "API_KEY", "SERVER", "ISA"):
        monkeypatch.setenv(f"FUSEWRIGHT_{name}", "1")
    assert misspelt_variables() == {"FUSEWRIGHT_RETENTION_DAY": "FUSEWRIGHT_RETENTION_DAYS"}


def test_a_wrong_setting_is_named(monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_JOB_MEMORY_MB", "lots")
    with pytest.raises(SetupError, match="FUSEWRIGHT_JOB_MEMORY_MB: Input should be a valid int"):
        load_settings()


def test_urls_move_each_part_out_of_the_data_folder(tmp_path):
    settings = embedded_settings(
        tmp_path / "data",
        database_url=f"sqlite:///{tmp_path}/records.db",
        broker_url=f"sqla+sqlite:///{tmp_path}/messages.db",
        blob_url=(tmp_path / "files").as_uri(),
    )
    upload = add_upload(open_backends(settings))
    assert {path.name for path in (tmp_path / "data").iterdir()} == {"scratch", "start.lock"}
    assert (tmp_path / "records.db").exists()
    assert (tmp_path / "messages.db").exists()
    assert (tmp_path / "files/sha256" / upload.sha256[:2] / upload.sha256).exists()


def test_the_data_folder_may_have_any_name(tmp_path):
    backends = open_backends(embedded_settings(tmp_path / "my 100%25 dätä?#;@"))
    job_id = queue_job(backends)
    backends.queue.wake(job_id)
    assert take_wake_ups(backends) == [job_id]
    assert list(tmp_path.iterdir()) == [backends.settings.data_dir]
    assert (backends.settings.data_dir / "broker.db").exists()


@pytest.mark.parametrize("name", ["database_url", "blob_url", "broker_url"])
def test_a_url_that_cannot_work_names_its_setting(tmp_path, name):
    with pytest.raises(SetupError, match=f"Check FUSEWRIGHT_{name.upper()}"):
        open_backends(embedded_settings(tmp_path, **{name: "nonsense://"}))


def test_a_file_in_place_of_the_data_folder_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="Cannot open the data folder"):
        open_backends(embedded_settings(tmp_path / "file"))
