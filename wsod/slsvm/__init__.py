"""The soft-max latent SVM, with correlation and part suppression.

Wan et al., *Weakly Supervised Object Detection with Correlation and Part Suppression*, 2016.
Equation numbers are that paper's. N images, R proposals, D features, C classes.

A model is one matrix [D + 1, C], a column per class, whose last row meets a constant feature.
"""

from wsod.slsvm.fitting import fit, total_steps

__all__ = ["fit", "total_steps"]
