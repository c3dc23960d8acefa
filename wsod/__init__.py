"""Weakly supervised object detection: image tags in, boxes out."""
