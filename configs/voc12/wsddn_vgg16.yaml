base: ../voc07/wsddn_vgg16.yaml

data:
  year: 2012
