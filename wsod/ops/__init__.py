"""Pure tensor functions. None waits for the device, and no shape depends on a tensor's values.

See `wsod.structures` for the shape legend and the box convention.
"""

from wsod.ops.boxes import box_iou, decode_offsets, encode_offsets, take_boxes
from wsod.ops.centres import cluster_centres
from wsod.ops.conv_relu import conv_relu
from wsod.ops.grid_pool import grid_average_pool
from wsod.ops.likelihood import likelihood_map
from wsod.ops.regions import region_boxes
from wsod.ops.roi_pool import roi_max_pool

__all__ = [
    "box_iou",
    "cluster_centres",
    "conv_relu",
    "decode_offsets",
    "encode_offsets",
    "grid_average_pool",
    "likelihood_map",
    "region_boxes",
    "roi_max_pool",
    "take_boxes",
]
