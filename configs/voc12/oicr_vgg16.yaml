base: ../voc07/oicr_vgg16.yaml

data:
  year: 2012
