#!/bin/bash
# An EMR bootstrap action: builds cnn-mr once on each node, and adds CuPy where there is a GPU.
# Arguments: the bundle's address in S3, the folder to build in, and the Python to use.
set -euo pipefail
bundle=$1 folder=$2 python=$3
umask 022  # Tasks run as another user.

# One failure on one node would end the cluster.
retried() {
  for pause in 5 10 20 40; do
    "$@" && return
    echo "Trying again in $pause seconds: $*" >&2
    sleep "$pause"
  done
  "$@"
}

unpack() {
  aws s3 cp "$bundle" - | tar -xz -C "$unpacked"
}

retried sudo dnf install -y gcc-c++
case $python in  # Any other interpreter is the user's to install.
  python3.* | /usr/bin/python3.*) retried sudo dnf install -y "${python##*/}" "${python##*/}-pip" ;;
esac
# 0x10de is NVIDIA's PCI vendor number. The device is there before its driver is.
if grep -qs 0x10de /sys/bus/pci/devices/*/vendor; then
  # These match EMR's own CUDA. CuPy finds NVRTC only in the interpreter's own packages.
  retried sudo "$python" -m pip install --quiet \
    "cupy-cuda12x>=14" "nvidia-cuda-nvrtc-cu12==12.5.*" "nvidia-cuda-runtime-cu12==12.5.*"
fi

sudo install -d -m 755 -o "$(id -u)" "$folder"
unpacked=$(mktemp -d -p "$folder")
retried unpack
retried env CNN_MR_NODE_DIR="$folder" "$python" "$unpacked/launch.py" --install
rm -rf "$unpacked"
