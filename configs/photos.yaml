# Your own tagged photos: the frozen recipe, on a schedule that follows their number.
base: voc07/slv_dinov2s

data:
  year: null

train:
  epochs_at: 5000
  checkpoint_every: 500
