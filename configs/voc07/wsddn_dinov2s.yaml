# WSDDN on a frozen DINOv2's cached features, for a CPU. The other dinov2s configs add to this one.
data:
  root: data/VOCdevkit
  year: 2007
  train_split: trainval
  test_split: test

views:
  merge_cell: 0

model:
  backbone: vit_small_patch14_dinov2.lvd142m
  frozen_blocks: all
  roi_head: {method: contrast}  # on the grid head, WSDDN settles on tiny parts

train:
  epochs: 1
  images_per_update: 4
  scales: [448]
  drawn_proposals: 512
  optimiser: adamw
  lr: 3.0e-3
  weight_decay: 0.05
  warmup_steps: 100
  lr_decay: cosine
  checkpoint_every: 2000

test:
  scales: [448]
  flip: false
