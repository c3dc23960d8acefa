# SLV on a frozen DINOv2's cached features, for a CPU. Patch maps give the first pseudo-boxes, the
# cells' votes join and split them, and the detector's own boxes then replace them.
# The settings were chosen by training on VOC 2007 train and scoring on val; none is per class.
base: voc07/wsddn_dinov2s

model:
  roi_head: {method: grid, dropout: 0.3, shrink_to: 0.5}

wsddn_weight: 0
patches: {ahead: true, steps: 500, images_per_step: 32, lr: 4.0e-3}
cell_votes: {dropout: 0, caution: 1.15, score_power: 0.7, splitting: {}}
relabel: {at: [0.5], nms_iou: 0.35, part_discount: 1}

stages:
  seed:
    labeller: {method: patch_maps}
    regress: true
    ignore_iou: 0
    usual_foreground: 10
  slv:  # it only classifies: its offsets would be worse than the first head's
    labeller: {method: voting, min_score: 0.01, threshold: 0.4}
    taught_by: detections
    ignore_iou: 0
    usual_foreground: 10
    ramp: {start: 0.2, end: 0.3}

train:
  epochs: 2
  images_per_update: 8
  optimiser: muon
  lr: 4.0e-3
  warmup_steps: 50
  drawn_proposals: 256
  jittered_proposals: 32
  checkpoint_every: 1000

test:
  nms_iou: 0.45
  merge_iou: 0.6
  part_discount: 0.7
  sure_score: 0.15  # the best F1 on val
