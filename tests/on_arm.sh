#!/bin/sh
# Run pytest on an emulated ARM processor, which shows that the code is right there and nothing of its speed.
# It needs Debian or Ubuntu, but not root: all that it downloads is unpacked under FOLDER.
#
#     tests/on_arm.sh FOLDER PYTHON [pytest's arguments]
#
# PYTHON is this machine's own, with pip. ARM_CPU names another of qemu's processors: cortex-a72 has no dot products.
set -eu
mkdir -p "$1"
folder=$(cd "$1" && pwd) python=$2
shift 2

# Unpack the packages that follow an architecture, with all that they need, in the folder of that name.
unpack() {
    architecture=$1 state=$folder/apt-$1
    shift
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    : >"$state/status"
    for action in update "install --download-only --no-install-recommends $*"; do
        apt-get -qq -o APT::Architecture="$architecture" -o APT::Architectures="$architecture" \
            -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state" \
            -o APT::Sandbox::User="$(id -un)" $action
    done
    for package in "$state"/archives/*.deb; do dpkg -x "$package" "$folder/$architecture"; done
}

host=$(dpkg --print-architecture)
if [ ! "$folder/ready" -nt pyproject.toml ]; then
    unpack "$host" qemu-user-static
    unpack arm64 python3 libstdc++6 libgomp1
    version=$(readlink "$folder/arm64/usr/bin/python3")
    rm -rf "$folder/site"
    # pip takes only the tags that it is given, and the wheels carry several.
    "$python" -m pip install --quiet --no-compile --no-warn-conflicts --target "$folder/site" --only-binary :all: \
        --python-version "${version#python}" --platform manylinux_2_28_aarch64 \
        --platform manylinux_2_27_aarch64 --platform manylinux_2_26_aarch64 --platform manylinux2014_aarch64 . pytest
    rm -r "$folder/site/daskclust" # it was installed for its dependencies; the tests run on the working tree
    touch "$folder/ready"
fi

# Under qemu, LLVM cannot tell which processor it has. Settings for this machine's would make no sense there.
export NUMBA_CPU_NAME="${ARM_CPU:-neoverse-n1}" NUMBA_CPU_FEATURES=
unset OPENBLAS_CORETYPE
PYTHONPATH="$PWD:$folder/site" exec "$folder/$host/usr/bin/qemu-aarch64-static" -cpu "$NUMBA_CPU_NAME" \
    -L "$folder/arm64" "$folder/arm64/usr/bin/python3" -m pytest "$@"
