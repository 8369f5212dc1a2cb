"""For axcompile: a calibration picture as the input of device_graph.onnx."""

import numpy as np
import torch


def get_preprocess_transform(image):
    pixels = np.asarray(image.convert("RGB").resize((32, 32)), np.float32)
    pixels = np.atleast_3d(pixels)[..., ::1]
    values = ((pixels - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]).astype(np.float32).transpose(2, 0, 1)
    return torch.from_numpy(np.ascontiguousarray(values))
