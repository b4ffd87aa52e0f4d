/* Rows about the pages of a mirror: their first trip, and trips when they lie scattered. */
#ifndef BENCH_TRANSFERS_PAGES_H
#define BENCH_TRANSFERS_PAGES_H

void measure_first_fetch(void);
void measure_scattered_trips(void);

#endif
