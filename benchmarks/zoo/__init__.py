"""Fusewright and its peers on eight reference models, judged side by side.

Nothing here imports the product: it is run as a command, and its models are measured afresh.
"""

import os

# Each library reads its switch when it is imported. Child processes inherit them.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
    NNCF_CI="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)
