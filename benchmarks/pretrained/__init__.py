"""The networks that people fine-tune, at 224 pixels, against PyTorch, ONNX Runtime and OpenVINO."""
