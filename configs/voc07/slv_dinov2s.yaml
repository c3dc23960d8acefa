# SLV on a frozen DINOv2's cached features, for a CPU. Patch maps give the first pseudo-boxes.
# The settings were chosen by training on VOC 2007 train and scoring on val; none is per class.
base: voc07/wsddn_dinov2s

wsddn_weight: 0
patches: {}
cell_votes: {dropout: 0.3}

stages:
  seed:
    labeller: {method: patch_maps}
    regress: true
    ignore_iou: 0
    usual_foreground: 20
    ramp: {start: 0.02, end: 0.04}
    score_weight: 3
  refine:
    labeller: {method: peaks}
    taught_by: detections
    regress: true
    ignore_iou: 0
    usual_foreground: 20
    ramp: {start: 0.15, end: 0.2}
  slv:
    labeller: {method: voting, min_score: 0.05, threshold: 0.4}
    taught_by: detections
    regress: true
    ignore_iou: 0
    usual_foreground: 20
    ramp: {start: 0.2, end: 0.3}

train:
  epochs: 1.5
  lr: 3.0e-3

test:
  nms_iou: 0.4
  merge_iou: 0.6
  part_discount: 0.5
  sure_score: 0.15  # the best F1 on val
