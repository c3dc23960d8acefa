# OICR on frozen features, with the labeller in widest_box.py.
base: voc07/oicr_dinov2s

stages:
  refine:
    labeller:
      method: examples.widest_box.widest_box
      min_share: 0.5
