data:
  root: data/VOCdevkit
  year: 2007

views:
  merge_cell: 0

model:
  backbone: vit_small_patch14_dinov2.lvd142m
  frozen_blocks: all
  roi_head: {method: grid}

patches: {narrowing: 0.05}

stages:
  seed:
    labeller: {method: patch_maps}
    regress: true
    ignore_iou: 0
    ramp: {start: 0.02, end: 0.06}

train:
  epochs: 2
  images_per_update: 4
  scales: [448]
  optimiser: adamw
  lr: 2.0e-3
  weight_decay: 0.05
  warmup_steps: 100
  lr_drop_epochs: [1.6]

test:
  scales: [448]
