base: voc07/pcl_vgg16

data:
  year: 2012
