"""HEFs and Axelera builds with no weights, whose outputs a test chooses."""

import numpy as np

from edgerun.core.geometry import place
from edgerun.loading import ModelPlan, read_source
from tests.support import builds
from tests.support.hefs import Layer, write_hef


def plan_of_hef(folder, size, outputs, **arguments):
    """Each of `outputs` is a shape, a scale and a zero point."""
    layers = [
        Layer(f"net/out{index}", shape, "uint8", scale, zero_point)
        for index, (shape, scale, zero_point) in enumerate(outputs)
    ]
    write_hef(folder / "net.hef", [Layer("net/image", (*size, 3))], layers)
    return ModelPlan(*read_source(folder / "net.hef", **arguments))


def choices(plan):
    """The settings that a refused model offers, the likeliest first."""
    assert (plan.preprocessing, bool(plan.why_no_pictures)) == (None, True)
    return list(plan.missing.choices)


def decode_planted(plan, values, image_size=None, **options):
    """The result if the device gave these real values, for a picture that is stretched to fit."""
    tensors, size = plan.tail.tensors, plan.tail.input_size
    buffers = [
        tensor.quantize(np.asarray(each, np.float32).reshape(tensor.shape))
        for tensor, each in zip(tensors, values, strict=True)
    ]
    geometry = place(image_size or size, size, "stretch")
    return plan.decode(buffers, geometry, plan.default_options.updated(options, plan.labels), True)


def decode_on_metis(folder, size, values, params, **arguments):
    """The result if a build with no tail gave these NCHW values; a scale and zero point each."""
    shapes = [np.shape(each) for each in values]
    manifest = builds.write_build(folder, size, shapes, None, dequantize_params=params)
    plan = ModelPlan(*read_source(folder, **arguments))
    buffers = builds.write_outputs(manifest, values)
    return plan.decode(buffers, place(size, size, "stretch"), plan.default_options, True)
