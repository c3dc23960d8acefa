base: voc07/wsddn_vgg16

data:
  year: 2012
