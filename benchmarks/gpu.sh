#!/usr/bin/env bash
# One part of the accelerator benchmarks. Each part has a timeout of eight minutes, and appends
# its results to OUT/PART.txt as it goes.
#   benchmarks/gpu.sh PART DATA OUT
# DATA contains train and pairs/cc15. TINY=1 shrinks the part, to rehearse it on a CPU.
set -euo pipefail
part=$1 data=$(realpath "$2")
mkdir -p "$3"
out=$(realpath "$3")
cd "$(dirname "$0")/.."
export XLA_PYTHON_CLIENT_PREALLOCATE=false PYTHONUNBUFFERED=1

if [[ ${TINY:-} ]]; then
    tests=(tests/ops/test_metrics.py) speed=(--tiny) training=(--steps 2 --set batch=2 --set patch=32)
else
    python -c 'import jax; assert jax.default_backend() != "cpu", "JAX sees no accelerator"'
    tests=(-n 8 tests/ops tests/noise tests/pixel_shuffle tests/inference tests/models)
    speed=(--full-baseline --photo-batch 128) training=(--minutes 6)
fi

run() { timeout 480 "$@" | tee -a "$out/$part.txt"; }

case $part in
    # The tests compare with float32, which is not a GPU's default precision.
    tests) JAX_DEFAULT_MATMUL_PRECISION=highest run pytest -q "${tests[@]}" ;;
    photo | models | training | tiles | batches) run python -m benchmarks.speed "${speed[@]}" "$part" ;;
    precision)
        run python -c '
import sys, pdjax
models = {dtype: pdjax.load(dtype=dtype) for dtype in ("float32", "bfloat16", "float16")}
for result in pdjax.evaluate(models, sys.argv[1])["results"]:
    print(result["model"], result["mean"])' "$data/pairs/cc15"
        ;;
    train-*) run python train.py --recipe "${part#train-}" --data "$data/train" --out "$out/$part" "${training[@]}" ;;
    *)
        echo "PART is tests, photo, models, training, tiles, batches, precision or train-RECIPE" >&2
        exit 2
        ;;
esac
