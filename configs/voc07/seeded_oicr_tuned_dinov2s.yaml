# Tuned OICR on frozen features, first taught by patch maps, to compare with seeded_slv_dinov2s.
base: voc07/seeded_slv_dinov2s

stages:
  refine:
    labeller: {method: top_box}
    loss: proposal
    first_head_weight: 3
  slv: null
  branch:
    labeller: {method: top_box}
    teacher: last
    regress: true
    score_weight: 3
