# PCL: three refinement heads, each taught by the proposal clusters of the one before.
base: voc07/wsddn_vgg16

stages:
  refine:
    heads: 3
    labeller: {method: cluster_centres}
    loss: cluster
