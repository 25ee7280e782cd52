#!/bin/sh
# Installs Berth from this checkout into the folder given, with pinned dependencies and compiled kernels.
set -eu
"${PYTHON:-python3}" -m venv "$1"
"$1/bin/pip" install --quiet --no-cache-dir --constraint constraints.txt .

# Numba trusts a cache only if the source's time matches, and image layers keep whole seconds at best.
find "$1" -path '*/scheduler/placement/kernels/*.py' -exec touch -t 202001010000 {} +
# A generic CPU, so that the cache holds on whatever node runs the image.
NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR="$1/kernels" "$1/bin/python" -I -c \
  'from scheduler.placement.warm import warm_up; warm_up()'
chmod -R a+rX "$1/kernels"
