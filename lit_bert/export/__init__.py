"""A trained model as a folder to hand on: Hugging Face's format, ONNX and a model card."""
