#!/bin/sh
# Usage: layers.sh "LAYER ..." OBJECT...
# Fails if a layer of ./src uses a later one, through a symbol of one of the objects or through an
# #include. An object's path must end in src/LAYER/NAME.o.
set -eu
layers=$1
shift

symbols=$(nm -A -P -g "$@")
# shellcheck disable=SC2046,SC2086 # lists
includes=$(grep -rnE '^ *# *include *["<]' $(printf 'src/%s ' $layers))

printf '%s\n' "$symbols" "$includes" | awk -v layers="$layers" '
    function rank_of(path, parts, count) {
        count = split(path, parts, "/")
        return rank[parts[count - 1]] + 0
    }
    function complain(text) {
        print text ", of a later layer" | "sort >&2"
        failed = 1
    }
    BEGIN {
        for (i = split(layers, names, " "); i > 0; i--)
            rank[names[i]] = i
    }
    $1 ~ /\.o:$/ {
        source = $1
        sub(/^.*src\//, "src/", source)
        sub(/o:$/, "c", source)
        if ($3 ~ /^[Uvw]$/)
            uses[source, $2] = 1
        else if (rank_of(source) > rank_of(home[$2]))
            home[$2] = source
        next
    }
    {
        split($0, place, ":")
        split($0, quoted, /["<>]/)
        if (rank_of(quoted[2]) > rank_of(place[1]))
            complain(place[1] ":" place[2] ": includes " quoted[2])
    }
    END {
        for (use in uses) {
            split(use, edge, SUBSEP)
            if (rank_of(home[edge[2]]) > rank_of(edge[1]))
                complain(edge[1] ": uses " edge[2] " from " home[edge[2]])
        }
        close("sort >&2")
        if (failed)
            print "The layers are, lowest first: " layers ". Move what is shared down." | "cat >&2"
        exit failed
    }'
