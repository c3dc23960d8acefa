#!/usr/bin/env bash
# Every CUDA test and GPU benchmark, in the active environment, with no download.
# Arguments go to the benchmarks, such as: --data VOCdevkit/VOC2007 --out gpu.json
set -euo pipefail
cd "$(dirname "$0")/.."
python -m pytest -q -m cuda
python -m benchmarks --device cuda "$@"
