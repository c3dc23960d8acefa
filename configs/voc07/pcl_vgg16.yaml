# PCL: three refinement heads, each taught by the proposal clusters of the one before.
base: wsddn_vgg16.yaml

stages:
  refine:
    heads: 3
    labeller: {method: cluster_centres}
    loss: cluster
