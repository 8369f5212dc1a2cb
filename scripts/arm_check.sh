#!/usr/bin/env bash
# Run the kernel tests on an emulated Cortex-A76. See docs/contributing.md.
#
#     scripts/arm_check.sh FOLDER [PYTEST ARGUMENTS]
#
# Needs Debian 12 or later, qemu-user and pip, but neither root nor binfmt. The first run fills
# FOLDER with an aarch64 Python, which FOLDER/python starts.
set -euo pipefail

folder=$(realpath -m "${1:?usage: $0 FOLDER [PYTEST ARGUMENTS]}")
shift
cd "$(dirname "$0")/.."
root=$folder/root
qemu=$(command -v qemu-aarch64) || { echo "No qemu-aarch64: apt install qemu-user" >&2; exit 1; }

unpack_python() {
    # With lists of its own and an empty status, apt fetches every dependency and changes nothing.
    local apt=(
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o "Dir::State=$folder/apt" -o "Dir::State::status=/dev/null" -o "Dir::Cache=$folder/apt"
    )
    mkdir -p "$folder"/apt/{lists,archives}/partial "$root/usr/lib"
    ln -sfn usr/lib "$root/lib"
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
    for package in "$folder"/apt/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
    done
}

install_wheels() {
    local version platforms=(--platform manylinux2014_aarch64)
    version=$(readlink "$root/usr/bin/python3")
    for glibc in {17..36}; do
        platforms+=(--platform "manylinux_2_${glibc}_aarch64")
    done
    python3 -m pip install --quiet --upgrade --target "$folder/wheels" --only-binary :all: \
        --python-version "${version#python}" "${platforms[@]}" ".[test]"
    rm -r "$folder"/wheels/edgerun  # the checkout is what is tested
}

describe_processor() {
    # qemu 7 shows the host's /proc/cpuinfo, and an x86 one crashes onnxruntime's import.
    mkdir -p "$root/proc"
    for core in $(seq 0 $(($(nproc --all) - 1))); do
        printf '%s\t: %s\n' processor "$core" \
            Features "fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp asimdrdm asimddp" \
            "CPU implementer" 0x41 "CPU architecture" 8 "CPU variant" 0x4 "CPU part" 0xd0b \
            "CPU revision" 1
        echo
    done > "$root/proc/cpuinfo"
}

write_launcher() {
    # -0 makes this script `sys.executable`, so that child processes are emulated too.
    cat > "$folder/python" <<LAUNCHER
#!/bin/sh
export PYTHONHOME="$root/usr" PYTHONPATH="$folder/wheels" NUMBA_CACHE_DIR="$folder/cache"
export NUMBA_CPU_NAME=cortex-a76 NUMBA_CPU_FEATURES=
exec "$qemu" -cpu cortex-a76 -L "$root" -0 "$folder/python" "$root/usr/bin/python3" "\$@"
LAUNCHER
    chmod +x "$folder/python"
}

if [[ ! -x $folder/python ]]; then
    unpack_python
    install_wheels
    describe_processor
    write_launcher
fi
if (($# == 0)); then
    # The tests left out run a whole YOLOv5 on many photos, which takes qemu too long.
    set -- -k "not real_weights" tests/preprocess/test_{preprocess,filters,planes}.py \
        tests/vendors/hailo/test_{models,input_order}.py \
        tests/decode/test_{anchor_heads,anchor_free_heads,prior_heads,pictures}.py \
        tests/results/test_masks.py tests/tracking/test_tracker.py
fi
exec "$folder/python" -m pytest -o faulthandler_timeout=0 "$@"
