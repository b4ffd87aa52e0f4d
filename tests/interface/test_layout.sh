#!/bin/sh
# A kernel compares its layout's number with the library's, so moving any field must change it.
set -u
. tests/script.sh

cat >"$scratch/number.c" <<'EOF'
#include <stdio.h>
#include <umarena/kernel/layout.h>
int main(void) { return printf("%d\n", UMA_LAYOUT) < 0; }
EOF

number_of() {
    ${CC:-cc} -std=c11 -I"$1" "$scratch/number.c" -o "$scratch/number" && "$scratch/number"
}

# Gives the two fields each other's names.
swapping_changes_the_number() {
    rm -rf "$scratch/include"
    cp -R include "$scratch/include"
    sed -E "/^typedef struct uma_$1 /,/^}/{s/\<$2\>/@/; s/\<$3\>/$2/; s/@/$3/}" \
        include/umarena/kernel/layout.h >"$scratch/include/umarena/kernel/layout.h"
    swapped=$(number_of "$scratch/include")
    [ "$swapped" != "$(number_of include)" ]
}

for fields in 'bin cursor freed' 'counts failures failed_bytes' 'span base bytes' \
    'stripe stripe_mask seal_flags' 'pool fresh_end spent_end' 'slab_counts spare without_slab'; do
    # shellcheck disable=SC2086
    check "swapping the fields $fields changes the layout's number" swapping_changes_the_number $fields
done
