# MIST without its learned DropBlock: three heads that all regress, taught by several boxes per tag.
base: voc07/wsddn_vgg16

stages:
  refine:
    heads: 3
    labeller: {method: mist}
    regress: true
    ignore_iou: 0
