# A check that VGG16 learns, sized for a CPU with bfloat16 units: five classes, small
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
  epochs: 0.9
  scales: [288, 352, 416]
  drawn_proposals: 256
  lr_drop_epochs: [0.65]
  checkpoint_every: 200
  watch_every: 200
  watch_images: 50

test:
  scales: [352]
  flip: false
