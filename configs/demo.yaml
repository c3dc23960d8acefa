# SLV on the scenes that `wsod demo` generates, with a small network trained from scratch.
base: voc07/slv_vgg16

precision: float32

data:
  year: null

model:
  backbone: vgg_tiny
  weights: null
  frozen_blocks: 0
  roi_head: {size: 4, width: 128}

proposals:  # a coarse search keeps the demo quick, and its boxes on whole shapes
  max_side: 64
  max_boxes: 100

views:
  merge_cell: 4

stages:
  slv:
    labeller:
      class_thresholds: {}

train:
  epochs: 3
  images_per_update: 4
  scales: [128, 160]
  optimiser: adamw
  lr: 1.0e-3
  lr_factors: {}
  warmup_steps: 30
  lr_drop_epochs: [2.5]

test:
  scales: [128, 160]
