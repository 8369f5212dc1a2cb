#!/usr/bin/env bash
# Builds the wheel, checks that it holds every file of the package, and runs its demo outside the
# checkout. The dependencies are those of the given Python: scripts/check_wheel.sh .venv/bin/python
set -euo pipefail
python="$("${1:-python3}" -c "import sys; print(sys.executable)")"
cd "$(dirname "$0")/.."
folder="$(mktemp -d)"
trap 'rm -rf "$folder"' EXIT

"$python" -m pip wheel --quiet --no-deps --wheel-dir "$folder" .
"$python" -m pip install --quiet --no-deps --no-compile --target "$folder/site" "$folder"/*.whl
diff --recursive --brief --exclude __pycache__ edgerun "$folder/site/edgerun"
cd "$folder"
PYTHONPATH="$folder/site" site/bin/edgerun demo
