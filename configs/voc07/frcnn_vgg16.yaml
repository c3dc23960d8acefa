# Fast R-CNN on the boxes of the finished run in train.boxes_from, such as one of voc07/slv_vgg16.
base: voc07/wsddn_vgg16

wsddn_weight: 0

stages:
  detect:
    labeller: {method: given}
    regress: true
    usual_foreground: 20

train:
  boxes_from: run
  epochs: 8
  lr: 1.0e-3
  lr_drop_epochs: [6]

output_dir: run_frcnn
