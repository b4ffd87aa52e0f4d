/* Rows about a mirror that changes little, or is shared, beside one that moves everything. */
#ifndef BENCH_TRANSFERS_CHANGES_H
#define BENCH_TRANSFERS_CHANGES_H

void measure_changes(void);

#endif
