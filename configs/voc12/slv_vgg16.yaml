base: voc07/slv_vgg16

data:
  year: 2012
