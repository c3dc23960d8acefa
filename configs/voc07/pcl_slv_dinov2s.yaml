# SLV as the paper has it, on frozen features. slv_dinov2s, which starts from patch maps, is better.
base: voc07/pcl_dinov2s

stages:
  slv:
    labeller:
      method: voting
      min_score: 0.001
      threshold: 0.5
      class_thresholds: {person: 0.2}
    loss: proposal
    regress: true
    ramp: {shape: linear, start: 0.0, end: 0.5, height: 1.0}
