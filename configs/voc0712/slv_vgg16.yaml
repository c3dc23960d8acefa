# SLV trained on the trainval splits of VOC 2007 and 2012 as one set, and tested on VOC 2007.
base: voc07/slv_vgg16

data:
  extra_years: [2012]

train:
  epochs: 9
  lr_drop_epochs: [4.5, 6, 7.5]
