# OICR: three refinement heads, each taught by the top box of the one before.
base: voc07/wsddn_vgg16

stages:
  refine:
    heads: 3
    labeller: {method: top_box}
    loss: proposal
