"""What each native op computes, in ONNX's text syntax.

The texts hold only ops that mean the same from opset 13 on, and that are exact on every CPU. They
round in the same places as the kernels, so but for `ops.INEXACT` the two agree bit for bit.
"""
