"""Training. This package alone imports PyTorch, and `settings` and `dataset` work without it.

`dataset` holds the labelled rows and their split, `table_lessons` turns rows into training windows,
`network` is the paper's Transformer, `fit` the loop, and `export` makes the ONNX graph.
`table_training` runs them in that order.
"""
