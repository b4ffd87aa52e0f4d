/* How long the service thread sleeps between its looks at the kernels' mailboxes. */
#ifndef UMA_SETTLE_PACE_H
#define UMA_SETTLE_PACE_H

#include <stdbool.h>

/* What the latest look found. An arena that takes bare launches is watched for its whole life, so
 * kernels are unlikely to ask while the host owns all such arenas. */
typedef enum uma_outlook { UMA_JUST_ASKED, UMA_MAY_ASK, UMA_UNLIKELY_TO_ASK } uma_outlook_t;

enum {
    UMA_SHORTEST_PAUSE_NS = 20 * 1000,
    UMA_USUAL_PAUSE_NS = 1000 * 1000,
    UMA_LONGEST_USUAL_PAUSE_NS = 4 * 1000 * 1000,
    UMA_IDLE_PAUSE_NS = 20 * 1000 * 1000,
    UMA_PAUSE_IN_WAKE_UPS = 100,
    UMA_LINGERING_NS = 50 * 1000 * 1000
};

typedef struct uma_pace {
    long pause_ns;
    long wake_up_ns;  /* the CPU time of a sleep, averaged over the last few */
    long unneeded_ns; /* slept since there was an arena to watch */
} uma_pace_t;

static inline void uma_note_wake_up(uma_pace_t *pace, long cpu_ns)
{
    pace->wake_up_ns += (cpu_ns - pace->wake_up_ns) / 8;
}

/* A wake-up costs from about 7 to over 20 us, most in a busy virtual machine. Where it is dear the
 * usual pause is longer, so that looking takes about 1% of a core at most. */
static inline long uma_usual_pause(const uma_pace_t *pace)
{
    if (pace->wake_up_ns > UMA_LONGEST_USUAL_PAUSE_NS / UMA_PAUSE_IN_WAKE_UPS)
        return UMA_LONGEST_USUAL_PAUSE_NS;
    const long affordable = pace->wake_up_ns * UMA_PAUSE_IN_WAKE_UPS;
    return affordable > UMA_USUAL_PAUSE_NS ? affordable : UMA_USUAL_PAUSE_NS;
}

/* Requests come in bursts, so the pause starts short after each, and grows by eighths. */
static inline long uma_next_pause(uma_pace_t *pace, uma_outlook_t outlook)
{
    const long longest = outlook == UMA_JUST_ASKED ? UMA_SHORTEST_PAUSE_NS
                         : outlook == UMA_MAY_ASK  ? uma_usual_pause(pace)
                                                   : UMA_IDLE_PAUSE_NS;
    const long grown = pace->pause_ns + pace->pause_ns / 8;
    pace->pause_ns = grown < longest ? grown : longest;
    return pace->pause_ns;
}

/* The thread lingers, so that a quick series of trips does not start one for each. */
static inline bool uma_has_lingered(uma_pace_t *pace, bool is_needed)
{
    pace->unneeded_ns = is_needed ? 0 : pace->unneeded_ns + pace->pause_ns;
    return pace->unneeded_ns > UMA_LINGERING_NS;
}

#endif
