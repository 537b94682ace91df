"""ONNX models, and opsmith as a backend of the onnx package."""
