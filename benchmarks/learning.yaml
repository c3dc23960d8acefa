# A check that VGG16 learns, sized for a CPU with bfloat16 units: five classes, small scales, fewer
# proposals, and under a hundredth of the steps. The rates are those of the base.
base: voc07/slv_vgg16

data:
  train_split: five_train
  classes: [aeroplane, bus, cat, motorbike, tvmonitor]

proposals:
  max_boxes: 350

# WSDDN votes for itself. The refinement heads' losses are weighted by its best score, about 0.01
# this early, so in so few steps they learn nothing and would vote at random.
stages:
  refine: null
  slv:
    labeller:
      class_thresholds: {}
    ramp: {start: 0.2}

train:
  epochs: 0.75
  scales: [288, 352, 416]
  drawn_proposals: 256
  warmup_steps: 100
  lr_drop_epochs: [0.6]
  checkpoint_every: 200
  watch_every: 200
  watch_images: 50

test:
  scales: [352]
  flip: false
