# A check that VGG16 learns, sized for an hour on two cores with bfloat16 units: five classes, one
# small scale, fewer proposals, a short schedule. The rate and the method are those of the base.
base: voc07/slv_vgg16

precision: bfloat16

data:
  train_split: five_train
  test_split: five_val
  classes: [aeroplane, bus, cat, motorbike, tvmonitor]

proposals:
  max_boxes: 500

stages:
  slv:
    labeller:
      class_thresholds: {}

train:
  epochs: 3
  scales: [320]
  lr_drop_epochs: [2.5]

test:
  scales: [320]
