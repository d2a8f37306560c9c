#!/usr/bin/env bash
# JetPack 7 has no container image of its own. This makes NVIDIA's plain CUDA image fit it.
set -euo pipefail

release=${1:?usage: jetpack7-image.sh L4T_RELEASE TENSORRT_VERSION}
tensorrt=${2:?usage: jetpack7-image.sh L4T_RELEASE TENSORRT_VERSION}
repository=https://repo.download.nvidia.com/jetson
key=/usr/share/keyrings/jetson.asc
export DEBIAN_FRONTEND=noninteractive

apt-get update
apt-get install --yes --no-install-recommends ca-certificates curl
# With these libraries in it, the container does not start on a Jetson.
apt-get purge --yes '?and(?installed, ?name(^cuda-compat))'
rm -rf /usr/local/cuda/compat

curl --fail --silent --show-error --location --output "$key" "$repository/jetson-ota-public.asc"
echo "deb [signed-by=$key] $repository/common $release main" >/etc/apt/sources.list.d/jetson.list
# The image's own sources offer newer builds, which are not for this board.
cat >/etc/apt/preferences.d/tensorrt <<END
Package: libnvinfer* libnvonnxparsers* python3-libnvinfer*
Pin: version $tensorrt
Pin-Priority: 1001
END
