# PCL on frozen features.
base: voc07/wsddn_dinov2s

stages:
  refine:
    heads: 3
    labeller: {method: cluster_centres}
    loss: cluster
