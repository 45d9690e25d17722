"""`make bench`: times lit_bert and its baselines in alternating rounds of one run."""

import os

# Unless these are set before their import, ONNX Runtime, OpenVINO and NNCF report their use.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
