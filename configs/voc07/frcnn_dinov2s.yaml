# Fast R-CNN on the boxes of the finished run in train.boxes_from, such as one of voc07/slv_dinov2s.
base: voc07/slv_dinov2s

output_dir: run_frcnn

relabel: null

stages:
  seed:  # it stays to teach the cell votes, and has no other part in the detections
    regress: false
    score_weight: 0
  slv: null
  detect:
    labeller: {method: given}
    regress: true
    ignore_iou: 0
    usual_foreground: 10

train:
  boxes_from: run
  epochs: 1
