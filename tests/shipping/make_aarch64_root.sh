#!/usr/bin/env bash
# Unpacks Python and what a saved model needs for aarch64 into the folder $1, for qemu-user.
# It needs apt and pip, but not root, and installs nothing on this machine.
set -euo pipefail
root=$(realpath -m "$1") python=${PYTHON:-python3}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists/partial,archives/partial,root}
touch "$work/status"

apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
     -o Dir::State="$work" -o Dir::State::status="$work/status" -o Dir::Cache="$work")
"${apt[@]}" update
"${apt[@]}" install --yes --download-only --no-install-recommends python3 libstdc++6
for package in "$work"/archives/*.deb; do dpkg-deb --extract "$package" "$work/root"; done
[ -e "$work/root/lib" ] || ln -s usr/lib "$work/root/lib"

# The versions that are installed here.
read -ra wheels < <("$python" -c 'import importlib.metadata as m
print(*(f"{name}=={m.version(name)}" for name in
        ("apache-tvm", "apache-tvm-ffi", "lazy-loader", "msgspec", "numpy", "pillow", "tabulate",
         "ml_dtypes", "tqdm", "typing_extensions")))')
version=$(readlink "$work/root/usr/bin/python3")
"$python" -m pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    --python-version "${version#python}" --target "$work/root/packages" "${wheels[@]}"
rm "$work/root/packages/tvm/lib/libtvm_compiler.so"  # running must not need it
"$python" -m compileall -qq "$work/root/usr/lib/$version" || true  # slow under emulation

rm -rf "$root"
mv "$work/root" "$root"
