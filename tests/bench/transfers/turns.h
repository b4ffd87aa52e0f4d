#ifndef BENCH_TRANSFERS_TURNS_H
#define BENCH_TRANSFERS_TURNS_H

#include "../report.h"

enum { MAX_TURNS = 501 };

/* Medians of two measurements taken in turns, after one turn to warm up. */
template <typename Ours, typename Theirs>
static void take_turns(bench_row_t *row, unsigned turns, Ours ours, Theirs theirs)
{
    double our_samples[MAX_TURNS + 1], their_samples[MAX_TURNS + 1];
    for (unsigned turn = 0; turn <= turns; turn++) {
        our_samples[turn] = ours(turn);
        their_samples[turn] = theirs(turn);
    }
    row->ours = bench_median(our_samples + 1, turns);
    row->theirs = bench_median(their_samples + 1, turns);
}

#endif
