#!/usr/bin/env bash
# Checks every call into TensorRT and CUDA against the real Python bindings of each major version,
# without a GPU. It needs x86-64, gcc, and the development environment first on the PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
ln -s "$PWD" "$scratch/pilotage"

for wheel in tensorrt-cu12-bindings==10.3.0 tensorrt-cu13-bindings==11.4.0.106; do
    folder=$scratch/${wheel#*==}
    pip install --quiet --no-deps --only-binary :all: --target "$folder" "$wheel"
    module=$folder/tensorrt_bindings/tensorrt.so
    # TensorRT itself needs a GPU. Empty libraries let the bindings load and tell their signatures.
    nm -D --undefined-only "$module" |
        awk '$2 ~ /^(create|get|init)[A-Z]/ && $2 !~ /@/ { print "void " $2 "(void) {}" }' >"$folder/empty.c"
    for library in $(readelf -d "$module" | grep -o 'libnv[a-z_]*\.so\.[0-9]*'); do
        gcc -shared -fPIC -o "$folder/$library" "$folder/empty.c"
    done
    LD_LIBRARY_PATH=$folder PYTHONPATH=$folder \
        stubgen --quiet --output "$folder/stubs" --module tensorrt_bindings.tensorrt
    # The one argument that has no type in its signature, and the logger's class, are tried instead.
    echo 'from tensorrt_bindings import *' >"$folder/tensorrt.py"
    LD_LIBRARY_PATH=$folder PYTHONPATH=$folder python -c '
from pilotage.engines.tensorrt_engine import LOG, tensorrt
tensorrt.init_libnvinfer_plugins(LOG, "")
LOG.log(tensorrt.ILogger.Severity.VERBOSE, "")'
    {
        # stubgen cannot see the buffer protocol, nor what the package adds in Python.
        # A few signatures that we do not call have a default before a required argument.
        sed -E -e 's/^class IHostMemory:/&\n    def __buffer__(self, flags: int) -> memoryview: .../' \
            -e '/= \.\.\., \w+(: [^=,]*)?[,)]/ s/ = \.\.\.//g' -e 's/logger: [a-zA-Z_.]*CapsuleType/logger/' \
            "$folder/stubs/tensorrt_bindings/tensorrt.pyi"
        grep -q '^def nptype(trt_type):' "$folder/tensorrt_bindings/__init__.py"
        printf '%s\n' '__version__: str' 'def nptype(trt_type: DataType) -> type: ...'
    } >"$folder/stubs/tensorrt.pyi"
    printf '%s\n' '[mypy]' 'follow_imports = silent' 'ignore_missing_imports = True' \
        '[mypy-tensorrt]' 'ignore_errors = True' >"$scratch/mypy.ini"
    echo -n "$wheel: "
    (cd "$scratch" && MYPYPATH=$folder/stubs mypy --config-file mypy.ini \
        --module pilotage.engines.tensorrt_engine --module pilotage.engines.tensorrt_build)
done

for major in 12 13; do
    pip install --quiet --no-warn-conflicts --only-binary :all: --target "$scratch/cuda$major" \
        "cuda-bindings==$major.*"
    echo -n "cuda-bindings $major: "
    PYTHONPATH=$scratch/cuda$major pytest -q -p no:cacheprovider tests/engines/test_cuda_stream.py | tail -n 1
done
