"""Trained models at work, without PyTorch: their inputs, their file, and inference."""
