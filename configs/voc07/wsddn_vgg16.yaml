# WSDDN on VOC 2007. The other VGG16 configs add their stages to this one.
data:
  root: data/VOCdevkit
  year: 2007
  train_split: trainval
  test_split: test

model:
  backbone: vgg16
  weights: pretrained
  frozen_blocks: 2
  roi_head: {method: fc}

train:
  epochs: 18
  images_per_update: 2
  scales: [480, 576, 688, 864, 1200]
  lr: 5.0e-4
  # Ours. With torchvision's weights and one rate for all layers, WSDDN settles on small parts.
  # The evidence is in docs/results.md.
  lr_factors: {body: 4, fc6: 7, fc7: 4}
  weight_decay: 5.0e-4
  lr_drop_epochs: [9, 12, 15]

test:
  scales: [480, 576, 688, 864, 1200]
  flip: true
