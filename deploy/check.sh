#!/usr/bin/env bash
# Checks the files for deployment without a Jetson, and changes nothing on this machine.
# It needs shellcheck, hadolint, systemd-analyze and pip.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

shellcheck deploy/*.sh .ci/run
hadolint Dockerfile.jetson

# The program is not installed here. A misspelled key is only a warning, so any remark fails.
sed 's|^ExecStart=[^ ]*|ExecStart=/bin/true|' deploy/pilotage.service >"$scratch/pilotage.service"
if ! remarks=$(systemd-analyze verify "$scratch/pilotage.service" 2>&1) ||
    [[ $remarks == *pilotage.service* ]]; then
    echo "$remarks" >&2
    exit 1
fi
systemd-analyze security --offline=yes --threshold=30 "$scratch/pilotage.service" | tail -n 1

# A Jetson should compile nothing. Each row is a JetPack's Python, glibc and CUDA.
sed -n '/^dependencies = \[/,/^\]/s/^ *"\([^;"]*\).*/\1/p' pyproject.toml >"$scratch/requirements"
[[ -s $scratch/requirements ]]
for row in "3.10 35 12" "3.12 39 13"; do
    read -r python glibc cuda <<<"$row"
    platforms=(--platform manylinux2014_aarch64)
    for minor in $(seq 17 "$glibc"); do platforms+=(--platform "manylinux_2_${minor}_aarch64"); done
    pip install --quiet --dry-run --ignore-installed --target "$scratch/none" --only-binary :all: \
        --python-version "$python" "${platforms[@]}" \
        --requirement "$scratch/requirements" "cuda-bindings==$cuda.*"
    echo "Every dependency has an aarch64 wheel for Python $python."
done
