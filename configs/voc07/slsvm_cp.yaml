# The latent SVM with correlation and part suppression.
base: voc07/slsvm_c

slsvm:
  parts: {max_iou: 0.3}
