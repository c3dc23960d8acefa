# SLV on COCO 2017, laid out as its archives unpack: annotations/, train2017/ and val2017/.
base: voc07/slv_vgg16

data:
  root: data/coco/annotations/instances_train2017.json
  test_root: data/coco/annotations/instances_val2017.json
  year: null

# Each class weighs what it does among VOC's 20. A mean over 80 would be four times weaker.
wsddn_reduction: sum
wsddn_weight: 0.05

train:
  epochs: 4
  lr_drop_epochs: [3]

test:
  corloc: false
