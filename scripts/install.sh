#!/usr/bin/env bash
# Makes .venv in the checkout, with the tested versions and wsod itself. Does nothing if current.
set -euo pipefail
cd "$(dirname "$0")/.."

wanted=$(cat requirements.txt pyproject.toml | cksum)
[[ $wanted == "$(cat .venv/installed 2>/dev/null)" ]] && exit

"${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install --no-compile -r requirements.txt -e ".[dev]"
echo "$wanted" >.venv/installed
