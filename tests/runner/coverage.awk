# Reads `gcov --stdout`, prints the line coverage of src by file, and fails below `minimum` percent.
# A line compiled into several objects counts once, and is covered if any of them ran it. Lines that
# never ran go to the file named by `missed`. src/info is a program, and does not count.

BEGIN { FS = ":" }

$3 == "Source" && $2 + 0 == 0 { file = $4; next }
file !~ /^src\// || file ~ /^src\/info\// || $1 !~ /^ *([0-9]+\*?|#####|=====)$/ { next }
{
    line = file ":" ($2 + 0)
    if (!(line in ran)) {
        ran[line] = 0
        lines[file]++
        total++
    }
    if ($1 + 0 > 0 && !ran[line]) {
        ran[line] = 1
        covered[file]++
        total_covered++
    }
}

END {
    sort_missed = "sort -t: -k1,1 -k2,2n >" missed
    printf "" | sort_missed
    for (line in ran)
        if (!ran[line])
            print line | sort_missed
    for (file in lines)
        printf "%-36s %5d of %5d %6.1f%%\n", file, covered[file], lines[file],
            100 * covered[file] / lines[file] | "sort"
    close("sort")
    percent = total ? 100 * total_covered / total : 0
    printf "Line coverage of src: %.2f%% (%d of %d); the minimum is %s%%. Missed lines: %s\n",
        percent, total_covered, total, minimum, missed
    exit percent < minimum
}
