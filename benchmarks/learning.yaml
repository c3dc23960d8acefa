# A check that VGG16 learns, sized for an hour on two cores with bfloat16 units: five classes, small
# scales, fewer proposals, a short schedule. The rate and the method are those of the base.
base: voc07/slv_vgg16

data:
  train_split: five_train
  classes: [aeroplane, bus, cat, motorbike, tvmonitor]

proposals:
  max_boxes: 350

stages:
  slv:
    labeller:
      class_thresholds: {}

train:
  epochs: 1.3
  scales: [320, 400, 480]
  lr_drop_epochs: [0.95]

test:
  scales: [400]
  flip: false
