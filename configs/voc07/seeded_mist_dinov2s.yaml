# MIST on frozen features, first taught by patch maps, to compare with voc07/seeded_slv_dinov2s.
base: voc07/seeded_slv_dinov2s

stages:
  refine:
    labeller: {method: mist}
    loss: proposal
    regress: true
    ignore_iou: 0
  slv: null
