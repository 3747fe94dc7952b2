"""What a failed job's page advises, and what its form marks."""

import re

import pytest

from fusewright.store.tables import UploadKind
from tests.backends import add_upload
from tests.web.scenes import failed, text_of


def marked(api, job_id, form="/new"):
    """The fields with an error. None may lie in a closed fold."""
    html = api.get(form, params={"again": job_id}).text
    assert not re.search(r'<details class="fold">(?:(?!</details>).)*aria-invalid', html, re.S)
    fields = re.split(r'data-field="', html)[1:]
    return [each.partition('"')[0] for each in fields if 'aria-invalid="true"' in each]


@pytest.mark.parametrize(
    ("options", "message", "fields"),
    [
        ({"outputs": ["z"]}, "The option `outputs` names 'z', but its inputs differ.", ["outputs"]),
        (
            {},
            "The samples are images, so the option `preprocess` must say how.",
            ["preprocess.preset"],
        ),
        ({}, "The model takes images of any size. Give `preprocess.size`.", ["preprocess.size"]),
        (
            {"batch_size": 2},
            "It does not run on a batch of 2. Leave batch_size out.",
            ["batch_size"],
        ),
        ({"gate": {"max_top1_drop": 1}}, "max_top1_drop needs labels.", ["gate.max_top1_drop"]),
        ({"task": "ranking"}, "The outputs are 'y'. Choose another task or limit.", ["task"]),
    ],
)
def test_the_form_opens_and_marks_the_option_at_fault(api, backends, options, message, fields):
    assert marked(api, failed(backends, options, "invalid_options", message)) == fields


def test_the_form_marks_the_file_that_the_message_names(api, backends):
    names = {"calibration": "a.npz", "evaluation": "data.npz"}
    files = {role: add_upload(backends, UploadKind.DATASET, name) for role, name in names.items()}
    job_id = failed(backends, code="invalid_samples", message="'data.npz' is empty.", **files)
    assert marked(api, job_id) == ["evaluation"]


def test_a_plan_at_fault_is_not_called_an_option(api, backends):
    plan = (add_upload(backends).sha256, "plan.json")
    job_id = failed(backends, code="invalid_options", message="Only the plan has 'a'.", plan=plan)
    assert "The plan does not fit this job" in text_of(api.get(f"/jobs/{job_id}"))
    assert marked(api, job_id) == ["plan"]


def test_unlike_models_are_not_called_unreadable_and_the_option_gets_its_label(api, backends):
    message = "Model B (b.onnx) lacks 'y'. Name those that they share in the option 'outputs'."
    job_id = failed(backends, message=message, candidate=add_upload(backends, name="b.onnx"))
    words = text_of(api.get(f"/jobs/{job_id}"))
    assert "The two models cannot be compared" in words
    assert "In the form, outputs is Outputs to keep" in words
    assert marked(api, job_id, "/new/comparison") == ["candidate"]
