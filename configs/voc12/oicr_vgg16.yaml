base: voc07/oicr_vgg16

data:
  year: 2012
