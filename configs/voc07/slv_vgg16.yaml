# SLV: PCL, and a head that re-classifies and re-localises, taught by the three heads' votes.
base: voc07/pcl_vgg16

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
