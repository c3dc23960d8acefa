# The paper's PCL and SLV with its settings, but first taught by patch maps in place of WSDDN.
# A short run, on which docs/results.md compares the peers' methods.
base: voc07/wsddn_dinov2s

model:
  roi_head: {method: grid, dropout: 0.3}

wsddn_weight: 0
patches: {steps: 600}

stages:
  seed:
    labeller: {method: patch_maps}
    ignore_iou: 0
    usual_foreground: 20
    ramp: {start: 0.04, end: 0.08}
    score_weight: 0
  refine:
    heads: 3
    labeller: {method: cluster_centres}
    loss: cluster
  slv:
    labeller:
      method: voting
      class_thresholds: {person: 0.2}
    regress: true
    ramp: {start: 0.0, end: 0.5}
