# The frozen recipe on COCO 2017. Its image loss, the patch classifier's, is a sum over the classes.
base: voc07/slv_dinov2s

data:
  root: data/coco/annotations/instances_train2017.json
  test_root: data/coco/annotations/instances_val2017.json
  year: null

train:
  epochs_at: 5000

test:
  corloc: false
