# OICR as pcl.pytorch tunes it: the first head's loss tripled, and a branch that regresses.
base: voc07/oicr_vgg16

stages:
  refine:
    first_head_weight: 3
  branch:
    labeller: {method: top_box}
    teacher: last
    regress: true
    score_weight: 3  # as much as the three heads together

# Its schedule. It sums over four images at a rate of 5e-4; these are the same steps on the mean.
train:
  epochs: 14
  images_per_update: 4
  lr: 2.0e-3
  weight_decay: 1.25e-4
  lr_drop_epochs: [10]
