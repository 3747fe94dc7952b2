import hashlib

import pytest

from tests.app.problems import assert_problem

CONTENT = b"\r\n--not a boundary\r\n" * 1000


@pytest.mark.parametrize(("path", "other"), [("models", "datasets"), ("datasets", "models")])
def test_upload_list_get_and_delete(api, path, other):
    response = api.post(f"/v1/{path}", files={"file": ("some/földer/données.zip", CONTENT)})
    upload, location = response.json(), response.headers["location"]
    assert response.status_code == 201
    assert (upload["name"], upload["size"]) == ("données.zip", len(CONTENT))
    assert upload["sha256"] == hashlib.sha256(CONTENT).hexdigest()
    assert api.post(f"/v1/{path}", files={"file": ("données.zip", CONTENT)}).json() == upload
    api.post(f"/v1/{path}", files={"file": ("second.zip", b"other bytes")})

    assert api.get(location).json() == upload
    assert len(api.get(f"/v1/{path}").json()["items"]) == 2
    for key in ("sha256", "name"):
        found = api.get(f"/v1/{path}", params={key: upload[key]}).json()
        assert found == {"items": [upload], "next": None}
    assert api.get(f"/v1/{other}").json()["items"] == []
    assert_problem(api.delete(f"/v1/{other}/{upload['id']}"), 404, "has the id")
    assert api.delete(location).status_code == 204
    assert_problem(api.get(location), 404, "has the id")


def test_a_file_is_kept_while_a_job_names_it(api):
    job = api.post("/v1/jobs", files={"model": b"m", "evaluation": b"e"}).json()
    paths = [f"/v1/models/{job['model_id']}", f"/v1/datasets/{job['evaluation_id']}"]
    for path in paths:
        assert_problem(api.delete(path), 409, job["id"])
    api.delete(f"/v1/jobs/{job['id']}")
    assert [api.delete(path).status_code for path in paths] == [204, 204]


def test_the_file_must_be_there(api):
    assert_problem(api.post("/v1/models", files={"model": b"m"}), 422, "The fields are file")
    assert_problem(api.post("/v1/models", data={"file": ""}), 422, "-F file=@FILE")
    assert_problem(api.post("/v1/datasets", files={"file": b""}), 422, "empty", "invalid_samples")


def test_a_quote_in_a_name_is_read_as_browsers_send_it(api):
    upload = api.post("/v1/models", files={"file": ("my %22best%22 100%25.onnx", b"m")}).json()
    assert upload["name"] == 'my "best" 100%25.onnx'
