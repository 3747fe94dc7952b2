"""Times a language model's prefill and decode, beside ONNX Runtime's forms and llama.cpp."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
