"""The parts of the OpenAPI document that FastAPI cannot infer, since forms are read by hand."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from fusewright.app.problems import Problem
from fusewright.app.schemas import KeyRequest
from fusewright.optimizer.options import Options
from fusewright.store.tables import UPLOAD_ROLES

_REFERENCE = "#/components/schemas/{model}"


def _file(description: str) -> dict[str, str]:
    binary = {"format": "binary", "contentMediaType": "application/octet-stream"}
    return {"type": "string", **binary, "description": description}


def _stored(description: str) -> dict[str, Any]:
    # Without an example, /docs fills the field in with the word "string".
    return {"type": "string", "description": description, "examples": [""]}


def _form(properties: dict[str, Any], **more: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "additionalProperties": False, **more}
    return {
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}
    }


def _file_or_id(role: str, description: str) -> dict[str, Any]:
    stored = _stored(f"A stored {UPLOAD_ROLES[role]}, in place of `{role}`")
    return {role: _file(description), f"{role}_id": stored}


def json_body(model: type[BaseModel]) -> dict[str, Any]:
    content = {"application/json": {"schema": {"$ref": _REFERENCE.format(model=model.__name__)}}}
    return {"requestBody": {"required": True, "content": content}}


_OPTIONS = {
    "$ref": _REFERENCE.format(model="Options"),
    "description": "JSON, as text or as a file",
    "examples": [{"threads": 1}],
}
JOB_FORM = _form(
    {
        **_file_or_id("model", "An .onnx file, or an archive of one with its external data"),
        **_file_or_id("calibration", "Sample inputs, such as an .npz with one array per input"),
        **_file_or_id("evaluation", "Samples that feed only the report and the gate"),
        "plan": _file("The plan.json of an earlier job, to rebuild its model without a search"),
        "options": _OPTIONS,
    },
    description="One of `model` and `model_id` is required.",
)
COMPARISON_FORM = _form(
    {
        **_file_or_id("model", "The reference"),
        **_file_or_id("candidate", "The model that is judged"),
        **_file_or_id("evaluation", "Sample inputs that both are run on"),
        "options": _OPTIONS,
    },
    description="A model and a candidate are required, each as a file or by id.",
)
UPLOAD_FORM = _form({"file": _file("Its name is kept, and hints at its format")}, required=["file"])


def add_schemas(app: FastAPI) -> None:
    """Add the models that the forms and the problem responses refer to."""
    infer = app.openapi

    def openapi() -> dict[str, Any]:
        document = infer()
        models = [(model, "validation") for model in (KeyRequest, Options, Problem)]
        _, found = models_json_schema(models, ref_template=_REFERENCE)  # type: ignore[arg-type]
        document["components"]["schemas"].update(found["$defs"])
        return document

    app.openapi = openapi  # type: ignore[method-assign]
