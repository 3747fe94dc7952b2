"""The parts of the OpenAPI document that FastAPI cannot infer, since forms are read by hand."""

from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from app.problems import Problem
from optimizer.options import Options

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


JOB_FORM = _form(
    {
        "model": _file("An .onnx file, or an archive of one with its external data"),
        "model_id": _stored("A stored model, in place of `model`"),
        "calibration": _file("Sample inputs, such as an .npz with one array per model input"),
        "calibration_id": _stored("A stored dataset, in place of `calibration`"),
        "evaluation": _file("Samples that feed only the report and the gate"),
        "evaluation_id": _stored("A stored dataset, in place of `evaluation`"),
        "plan": _file("The plan.json of an earlier job, to rebuild its model without a search"),
        "options": {
            "$ref": _REFERENCE.format(model="Options"),
            "description": "JSON, as text or as a file",
            "examples": [{"precision": "auto"}],
        },
    },
    description="One of `model` and `model_id` is required.",
)
UPLOAD_FORM = _form({"file": _file("Its name is kept, and hints at its format")}, required=["file"])


def add_schemas(app: FastAPI) -> None:
    """Add the models that the forms and the problem responses refer to."""
    infer = app.openapi

    def openapi() -> dict[str, Any]:
        document = infer()
        models = [(model, "validation") for model in (Options, Problem)]
        _, found = models_json_schema(models, ref_template=_REFERENCE)  # type: ignore[arg-type]
        document["components"]["schemas"].update(found["$defs"])
        return document

    app.openapi = openapi  # type: ignore[method-assign]
