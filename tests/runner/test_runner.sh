#!/bin/sh
# The runner is what every other test's verdict rests on, so each way of ending is planted here.
. tests/script.sh

# expect TOTALS BODY [SKIP...]: runs a program with that body under the runner.
expect() {
    totals=$1
    printf '#!/bin/sh\n%s\n' "$2" >"$scratch/program"
    chmod +x "$scratch/program"
    shift 2
    verdict=passed
    BUILD=$scratch tests/run.sh "$scratch/program" -- "$@" >"$scratch/output" || verdict=failed
    cat "$scratch/output"
    [ "$(tail -n 1 "$scratch/output")" = "$totals" ]
    case $totals in
    *" 0 failed"*) [ $verdict = passed ] ;;
    *) [ $verdict = failed ] ;;
    esac
}

skips_give_their_reasons() {
    expect "0 passed, 0 failed, 2 skipped" 'echo no GPU; exit 77' "child kernels: no nvcc"
    grep -x "SKIP program: no GPU" "$scratch/output"
    grep -x "SKIP child kernels: no nvcc" "$scratch/output"
}

cmocka_summary_is_not_counted() {
    expect "1 passed, 1 failed, 1 skipped" 'printf "%s\n" "[ RUN      ] a" "[       OK ] a" \
        "[ RUN      ] b" "[  FAILED  ] b" "[ RUN      ] c" "no GPU" "[  SKIPPED ] c" \
        "[  SKIPPED ] c" "[  FAILED  ] b"; exit 1'
    grep -x "SKIP program: c: no GPU" "$scratch/output"
}

hang_fails() {
    export TEST_TIMEOUT=1
    expect "0 passed, 1 failed, 0 skipped" 'exec sleep 60'
    grep "timed out" "$scratch/output"
}

empty_choice_fails() {
    fails env BUILD="$scratch" tests/run.sh
}

# Of three lines in src, one object ran the first and another the second. umarena-info's do not count.
coverage_merges_objects_and_can_fail() {
    printf '%s\n' -:0:Source:src/a.h 1:1:a '#####:2:b' '#####:3:c' -:4:d \
        -:0:Source:src/info/main.c '#####:1:f' \
        -:0:Source:tests/a.c 1:1:e -:0:Source:src/a.h '#####:1:a' '2*:2:b' >"$scratch/gcov"
    set -- -v missed="$scratch/missed" -f tests/runner/coverage.awk "$scratch/gcov"
    awk -v minimum=66 "$@"
    fails awk -v minimum=67 "$@"
    [ "$(cat "$scratch/missed")" = src/a.h:3 ]
}

check "status 0 passes" expect "1 passed, 0 failed, 0 skipped" 'exit 0'
check "lines are counted" expect "1 passed, 1 failed, 1 skipped" \
    'echo ok a; echo not ok b; echo skip c: why'
check "a crash after passes fails" expect "1 passed, 1 failed, 0 skipped" 'echo ok a; kill -SEGV $$'
check "exit inside a cmocka test fails" expect "0 passed, 1 failed, 0 skipped" \
    'echo "[ RUN      ] a"'
check "a script's check stops at its first failure" expect "0 passed, 1 failed, 0 skipped" \
    '. tests/script.sh; body() { fails true; true; }; check a body'
check "skips give their reasons" skips_give_their_reasons
check "cmocka's summary is not counted" cmocka_summary_is_not_counted
check "a hang fails" hang_fails
check "choosing no test fails" empty_choice_fails
check "coverage merges objects and can fail" coverage_merges_objects_and_can_fail
