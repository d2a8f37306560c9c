#!/usr/bin/env bash
# Puts Pilotage and what it needs into a new virtual environment. The installer and the
# container image share it.
set -euo pipefail

venv=${1:?usage: runtime.sh FOLDER tensorrt|cpu}
backend=${2:?usage: runtime.sh FOLDER tensorrt|cpu}
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=/usr/bin/python3 # the one that JetPack's TensorRT is built for

fail() {
    echo "error: $*" >&2
    exit 2
}

packages=(python3-venv gstreamer1.0-tools gstreamer1.0-plugins-base gstreamer1.0-plugins-good)
requirements=()
venv_options=()
if [[ $backend == tensorrt ]]; then
    # shellcheck source=/dev/null
    case $(. /etc/os-release && echo "${VERSION_ID:-}") in
    22.04) requirements=('cuda-bindings==12.*') ;;
    24.04) requirements=('cuda-bindings==13.*') ;;
    *) fail "This is neither JetPack 6 nor 7. Flash JetPack 6.1 or later." ;;
    esac
    packages+=(python3-libnvinfer)
    venv_options=(--system-site-packages)
fi

missing=()
for package in "${packages[@]}"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
        missing+=("$package")
done
if ((${#missing[@]})); then
    apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "${missing[@]}"
fi
"$python" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 13))' ||
    fail "$python is $("$python" --version). Use a system with Python 3.10 to 3.12."

# A copy, because the build would leave root's files in the user's checkout.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
(cd "$checkout" && cp -r engines maps models service LICENSES LICENSE NOTICE README.md pyproject.toml "$copy")

export PYTHONNOUSERSITE=1 # what root has under ~/.local, the service will not see
"$python" -m venv --clear "${venv_options[@]}" "$venv"
# Ubuntu 22.04's pip lets the system's old packages into the build, which then fails.
"$venv/bin/pip" install --quiet --no-cache-dir --upgrade pip
"$venv/bin/pip" install --quiet --no-cache-dir --prefer-binary "$copy" "${requirements[@]}"
"$venv/bin/python" -I -c 'import pilotage.service.daemon'
