base: ../voc07/pcl_vgg16.yaml

data:
  year: 2012
