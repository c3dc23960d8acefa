base: ../voc07/slv_vgg16.yaml

data:
  year: 2012
