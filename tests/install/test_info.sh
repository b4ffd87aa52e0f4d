#!/bin/sh
# umarena-info, on whatever GPUs this machine has.
. tests/script.sh

info=$BUILD/umarena-info
report=$scratch/report

every_usable_backend_passes() {
    "$info" >"$report" || { cat "$report" && false; }
    grep -E '^  default: +(managed|mirror|pinned|host) \(.+\)' "$report"
    grep '^  host: *round trip passed' "$report"
    grep -E '^GPUs: none \(.+\)' "$report" || grep 'round trip passed with a kernel' "$report"
}

no_managed_is_honoured() {
    NO_MANAGED=1 "$info" >"$report"
    grep '^  managed: *not usable: .*NO_MANAGED' "$report"
    fails grep -E '^  (default: *managed|managed: *round trip)' "$report"
}

stand_in_passes() {
    "$info-stand-in" >"$report" || { cat "$report" && false; }
    grep '^  managed: *round trip passed with a kernel and no hand-over' "$report"
}

trips_are_timed_and_the_flag_is_explained() {
    "$info" >"$report"
    grep -E '^  pinned: .*; 64 MiB take [0-9.]+ ms' "$report"
    fails grep '^  mirror: *round trip' "$report" ||
        grep -E '^  to host +(only what changed|everything, as .+)' "$report"
}

a_bad_setting_fails_by_name() {
    fails env ARENA_MAX_BYTES=plenty "$info" >"$report"
    grep 'FAILED: .*ARENA_MAX_BYTES' "$report"
}

options_are_read() {
    "$info" --version | grep -Ex 'umarena [0-9]+\.[0-9]+\.[0-9]+'
    "$info" --help | grep ^Usage
    fails "$info" --nonsense 2>"$report"
    grep ^Usage "$report"
}

check "every usable backend passes" every_usable_backend_passes
if grep -q '^GPU 0' "$report"; then
    check "NO_MANAGED is honoured" no_managed_is_honoured
    check "the managed round trips pass on the pinned stand-in" stand_in_passes
    check "trips are timed" trips_are_timed_and_the_flag_is_explained
else
    skip "trips are timed" "no GPU"
    skip "the managed round trips pass on the pinned stand-in" "no GPU"
    skip "NO_MANAGED is honoured" "no GPU"
fi
check "a bad setting fails by name" a_bad_setting_fails_by_name
check "options are read" options_are_read
