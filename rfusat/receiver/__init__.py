"""Trained models outside Python: ONNX, GNU Radio and recordings."""
