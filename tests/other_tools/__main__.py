"""Run every job again, and replace the stored samples."""

from tests.other_tools import art_attacks, liblinear_models, skl2onnx_graphs

for tool in (art_attacks, liblinear_models, skl2onnx_graphs):
    tool.SAMPLES.store()
