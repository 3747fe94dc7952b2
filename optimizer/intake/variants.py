"""Which of an upload's ONNX files make the model. Exporters write more than anyone runs."""

import re
from collections.abc import Sequence

from fusewright.optimizer.intake.uploads import UserFile, listed

# What Optimum, Transformers.js, sentence-transformers and we ourselves add to a model's name.
_DERIVED = re.compile(
    r"[._-](fused|native|optimized|quantized|O\d|fp16|b?f16|q?u?int[48](_\w+)?|q[48](f16)?|bnb4)$"
)
_STEPS = re.compile(r"(?i)with.?past|(?<!un)cached")


def files_to_run(upload: UserFile, models: Sequence[UserFile]) -> list[UserFile]:
    """One model, or the parts of one: an encoder, a decoder, and a decoder for the steps."""
    stems = {file.path.with_suffix("") for file in models}
    originals = [
        file
        for file in models
        if not (found := _DERIVED.search(file.path.stem))
        or file.path.with_name(file.path.stem[: found.start()]) not in stems
    ]
    if len(originals) == 1:
        return originals
    by_role: dict[str, list[UserFile]] = {}
    for file in originals:
        by_role.setdefault(_role(file.place.stem), []).append(file)
    decoders = ["merged"] if "merged" in by_role else ["decoder", "steps"]
    is_plain = all(role and len(files) == 1 for role, files in by_role.items())
    if not is_plain or decoders[0] not in by_role:
        raise upload.refusal(
            f"holds {len(originals)} models: {listed(file.name for file in originals)}. Send one a "
            "job, or the parts of one as Optimum names them: encoder_model.onnx, with "
            "decoder_model_merged.onnx or decoder_model.onnx."
        )
    return [by_role[role][0] for role in ("encoder", *decoders) if role in by_role]


def is_encoder(file_name: str) -> bool:
    return _role(file_name) == "encoder"


def _role(stem: str) -> str:
    if "decode" not in stem.lower():
        return "encoder" if "encode" in stem.lower() else ""
    return "merged" if "merged" in stem.lower() else "steps" if _STEPS.search(stem) else "decoder"
