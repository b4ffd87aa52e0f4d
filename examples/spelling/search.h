/* Finds the words of a trie within two edits of a given word. The CPU and the GPU run this code. */
#ifndef SPELLING_SEARCH_H
#define SPELLING_SEARCH_H

#include <stdbool.h>
#include <stdint.h>

#include "trie.h"

enum { MAX_EDITS = 2, BAND = 2 * MAX_EDITS + 1 };

typedef struct Suggestion {
    const char *word;
    struct Suggestion *next;
} Suggestion;

typedef struct Query {
    const char *word;
    size_t length;
    Suggestion *suggestions; /* nearest first, then in byte order */
} Query;

/* One row of the Levenshtein table, cut to the cells that can hold MAX_EDITS or less. Bit k of
 * within[e] says that the trie's path of `depth` bytes is at most e edits from the query's first
 * depth + k - MAX_EDITS bytes. */
typedef struct Band {
    uint8_t within[MAX_EDITS + 1];
} Band;

/* A node on the path. Kernels have tiny call stacks, so the path is an array and not recursion. */
typedef struct Frame {
    const Edge *edge; /* the next to follow */
    uint64_t window;  /* the query's BAND bytes around this depth, the first one lowest */
    uint16_t edges_left;
    Band band;
} Frame;

/* A list for each distance, in the order of the walk. */
typedef struct Findings {
    Suggestion *first[MAX_EDITS + 1];
    Suggestion *last[MAX_EDITS + 1];
} Findings;

/* Drops the window's lowest byte and takes in the query's byte at `index`, or 0 past its end. */
static inline ARENA_BOTH_SIDES uint64_t slide(uint64_t window, const Query *query, size_t index)
{
    const uint64_t byte = index < query->length ? (unsigned char)query->word[index] : 0;
    return window >> 8 | byte << 8 * (BAND - 1);
}

/* Bit k says that byte k of the window is this byte, which is not 0. The search spends most of its
 * time here, so all bytes are compared at once and a product gathers the results. */
static inline ARENA_BOTH_SIDES unsigned matches_in(uint64_t window, unsigned char byte)
{
    const uint64_t ones = 0x0101010101010101u, low_bits = 0x7f * ones;
    const uint64_t differences = window ^ byte * ones;
    const uint64_t equal = ~(((differences & low_bits) + low_bits) | differences) >> 7 & ones;
    return (unsigned)(equal * 0x0102040810204080u >> 56);
}

static inline ARENA_BOTH_SIDES Band band_after(Band above, unsigned matches)
{
    Band band;
    band.within[0] = (uint8_t)(above.within[0] & matches);
    for (int edits = 1; edits <= MAX_EDITS; edits++) {
        const unsigned replaced = above.within[edits - 1];
        const unsigned inserted = replaced >> 1;
        const unsigned deleted = (unsigned)band.within[edits - 1] << 1;
        band.within[edits] =
            (uint8_t)((above.within[edits] & matches) | replaced | inserted | deleted);
    }
    return band;
}

/* From the path to the whole query; MAX_EDITS + 1 stands for anything farther. */
static inline ARENA_BOTH_SIDES int edits_to_query(Band band, size_t depth, const Query *query)
{
    const size_t k = query->length + MAX_EDITS - depth;
    int edits = 0;
    for (int row = 0; row <= MAX_EDITS; row++)
        edits += k >= BAND || !(band.within[row] >> k & 1);
    return edits;
}

static inline ARENA_BOTH_SIDES bool record(arena_t *arena, Findings *findings, int edits,
                                           const char *word)
{
    Suggestion *suggestion = (Suggestion *)arena_alloc(arena, sizeof *suggestion);
    if (!suggestion)
        return false;
    suggestion->word = word;
    suggestion->next = NULL;
    if (findings->last[edits])
        findings->last[edits]->next = suggestion;
    else
        findings->first[edits] = suggestion;
    findings->last[edits] = suggestion;
    return true;
}

/* Depth first and in byte order, leaving a branch once it is too far. False if memory ran out. */
static inline ARENA_BOTH_SIDES bool walk(arena_t *arena, const Trie *trie, const Query *query,
                                         Frame *path, Findings *findings)
{
    Frame frame = {trie->root.edges, 0, (uint16_t)trie->root.edge_count, {{0}}};
    for (int edits = 0; edits <= MAX_EDITS; edits++) {
        frame.band.within[edits] = (uint8_t)(((2u << edits) - 1) << MAX_EDITS);
        frame.window = slide(frame.window, query, (size_t)edits);
    }
    size_t depth = 0;
    while (frame.edges_left > 0 || depth > 0) {
        if (frame.edges_left == 0) {
            frame = path[--depth];
            continue;
        }
        const Edge *edge = frame.edge++;
        frame.edges_left--;
        const Band band = band_after(frame.band, matches_in(frame.window, edge->byte));
        if (!band.within[MAX_EDITS])
            continue;
        const Node *node = edge->child;
        path[depth++] = frame;
        frame.edge = node->edges;
        frame.edges_left = (uint16_t)node->edge_count;
        frame.band = band;
        frame.window = slide(frame.window, query, depth + MAX_EDITS);
        const int edits = edits_to_query(band, depth, query);
        if (node->word && edits <= MAX_EDITS && !record(arena, findings, edits, node->word))
            return false;
    }
    return true;
}

/* False if memory ran out, which leaves the suggestions incomplete. */
static inline ARENA_BOTH_SIDES bool answer(arena_t *arena, const Trie *trie, Query *query)
{
    const size_t reach = query->length + MAX_EDITS;
    const size_t deepest = reach < trie->longest ? reach : trie->longest;
    Frame *path = (Frame *)arena_alloc(arena, deepest * sizeof *path);
    if (!path)
        return false;
    Findings findings = {{NULL}, {NULL}};
    const bool complete = walk(arena, trie, query, path, &findings);
    arena_free(arena, path);
    for (int edits = MAX_EDITS; edits >= 0; edits--) {
        if (findings.last[edits]) {
            findings.last[edits]->next = query->suggestions;
            query->suggestions = findings.first[edits];
        }
    }
    return complete;
}

#endif
