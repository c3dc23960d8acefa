# The soft-max latent SVM on a frozen DINOv2's cached features.
# The settings were chosen by training on VOC 2007 train and scoring on val.
base: voc07/wsddn_dinov2s

slsvm: {}

train:
  drawn_proposals: 128

test:
  merge_iou: 0.6  # ours; the paper has NMS alone
  sure_score: 0.5  # the SVMs' boundary
