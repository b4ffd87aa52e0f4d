#!/bin/sh
# A block of 1,024 threads launches only if its kernel has at most 64 registers. What the allocator
# takes differs widely between architectures, so each is compiled.
. tests/script.sh

fits_the_largest_block() {
    "$NVCC" -O2 -arch="$1" -Wno-deprecated-gpu-targets -Iinclude -Xptxas -v -cubin \
        tests/interface/every_kernel_call.cu -o "$scratch/calls.cubin" 2>"$scratch/report"
    sed -n 's/.*Used \([0-9]*\) registers.*/\1/p' "$scratch/report" | sort -n | tee "$scratch/counts"
    [ "$(tail -n 1 "$scratch/counts")" -le 64 ]
}

for gpu in sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_120; do
    if [ -n "$NVCC" ] && "$NVCC" --list-gpu-code | grep -qx $gpu; then
        check "kernels have at most 64 registers on $gpu" fits_the_largest_block $gpu
    else
        skip "kernels have at most 64 registers on $gpu" "needs an nvcc that builds for it"
    fi
done
