"""The Transformer, and how a traffic model is made from it.

`network` is the paper's Transformer, `fit` the loop, and `export` makes the ONNX graph.
`traffic_examples` labels the windows of `simulation` or of real traffic, `traffic_training` learns
from them, and `traffic_adaptation` fine-tunes on a user's own. PyTorch is imported only here and in
`research`.
"""
