# The latent SVM with correlation suppression.
base: voc07/slsvm

slsvm:
  correlation: true
