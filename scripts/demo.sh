#!/usr/bin/env bash
# Installs what is missing, then runs `wsod demo`.
set -euo pipefail
root="$(dirname "$0")/.."
"$root/scripts/install.sh"
exec "$root/.venv/bin/wsod" demo "$@"
