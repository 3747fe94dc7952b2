"""Times a language model's prefill and decode, beside ONNX Runtime's forms and llama.cpp."""

import benchmarks.zoo  # noqa: F401  (It turns every library's telemetry off.)
