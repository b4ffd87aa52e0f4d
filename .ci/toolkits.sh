# shellcheck shell=sh
# Sourced by .ci/run: fetches older CUDA toolkits, an older glibc and Python's linters into
# $toolkits, once.

cuda_11=${toolkits:?}/cuda-11.8
cuda_12=$toolkits/cuda-12.9
glibc_2_28=$toolkits/glibc-2.28
python_tools=$toolkits/python-tools

# A toolkit may have put its headers in /usr/local/include, where they would fill the gaps of an older
# toolkit, or of none, unnoticed. These flags take that folder off the compiler's path.
without_local_headers() {
    echo "-nostdinc -idirafter $(cc -print-file-name=include)" \
        "-idirafter /usr/include/$(cc -print-multiarch) -idirafter /usr/include"
}

# NVIDIA's Python packages, merged into the layout of a toolkit.
get_cuda_11() {
    [ ! -e "$cuda_11/ready" ] || return 0
    python3 -m pip install -q --root-user-action=ignore --upgrade --no-deps --target "$cuda_11/packages" \
        nvidia-cuda-runtime-cu11==11.8.89 nvidia-cuda-nvcc-cu11==11.8.89 nvidia-nvtx-cu11==11.8.86
    cp -R "$cuda_11"/packages/nvidia/*/. "$cuda_11"
    chmod +x "$cuda_11/bin/ptxas"
    # clang includes this header of cuRAND's in every CUDA file, and needs nothing from it.
    touch "$cuda_11/include/curand_mtgp32_kernel.h" "$cuda_11/ready"
}

get_cuda_12() {
    [ ! -e "$cuda_12/ready" ] || return 0
    micromamba create -qy -p "$cuda_12" -c conda-forge cuda-nvcc-impl=12.9 cuda-cudart-dev=12.9 \
        cuda-cudart-static=12.9
    touch "$cuda_12/ready"
}

get_python_tools() {
    [ ! -e "$python_tools/ready" ] || return 0
    python3 -m pip install -q --root-user-action=ignore --upgrade --target "$python_tools" \
        ruff==0.17.8 mypy==2.5.0 numpy==2.4.6
    touch "$python_tools/ready"
}

get_glibc_2_28() {
    [ ! -e "$glibc_2_28/ready" ] || return 0
    micromamba create -qy -p "$glibc_2_28" --override-channels -c conda-forge sysroot_linux-64=2.28
    touch "$glibc_2_28/ready"
}
