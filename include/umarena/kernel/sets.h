/* Sets of pages, so that finding a page, or learning that there is none, takes a few loads however
 * large the heap is. Each class has the set of its open pages, and one more set holds the free
 * pages. A set is a tree of bits with three levels: a root bit for each group, a branch bit for
 * each leaf of 64 pages, and a leaf bit for each page.
 *
 * A set may hold stale pages, which no longer belong there. The page's state decides, and whoever
 * finds a stale bit clears it. A set lacks a page only during a set update.
 *
 * Why no bit is lost. A lane that lists a page updates the child word, acquires, and then reads the
 * parent. A lane that prunes an empty child clears the parent's bit, releases, and then ORs zero
 * into the child. The two atomics on the child come in some order. If the pruner's is later, it
 * sees the child's bit and restores the parent. If the lister's is later, its acquire pairs with
 * the pruner's release, so it sees that the parent is clear and sets it. pages.h does the same
 * between a page's flags and its leaf bit.
 *
 * Set updates. A page is missing from its set between the clearing and restoring of a bit, and
 * between the setting of its flag and of its bit. These windows are counted, as in a sequence lock:
 * the high half of a stripe's `set_updates` counts those begun, and the low half those under way. A
 * search that found nothing is believed only if none was under way before it and none has begun
 * since. The release after an update's start pairs with the acquire after a search, and the release
 * before its end with the acquire before a search. */
#ifndef UMARENA_KERNEL_SETS_H
#define UMARENA_KERNEL_SETS_H

#include "layout.h"
#include "warp.h"

/* What uma_k_pick may return in place of a page. The second is added to the number of the empty
 * leaf's first page. */
#define UMA_K_SET_IS_EMPTY 0xFFFFFFFFu
#define UMA_K_EMPTY_LEAF 0x80000000u

UMA_K_FAST uint32_t uma_k_stripe(void)
{
    return uma_k_thread_block() % UMA_STRIPES;
}

/* ---- From a page's number to its tables. A group may be added during a launch, so the caller must
 * have acquired since it learnt the number. ---- */

UMA_K_FAST uma_group_t *uma_k_group(uma_heap_t *heap, uint32_t page)
{
    return uma_group(heap, page >> UMA_GROUP_SHIFT);
}

UMA_K_FAST uma_record_t *uma_k_record(uma_heap_t *heap, uint32_t page)
{
    return (uma_record_t *)(uintptr_t)uma_k_cached_load64(&uma_k_group(heap, page)->records) +
           page % UMA_GROUP_PAGES;
}

UMA_K_FAST uint64_t uma_k_page_address(uma_heap_t *heap, uint32_t page)
{
    return uma_k_cached_load64(&uma_k_group(heap, page)->address) +
           (page % UMA_GROUP_PAGES << UMA_PAGE_SHIFT);
}

UMA_K_FAST uma_summary_t *uma_k_summary(uma_heap_t *heap, uint32_t page)
{
    return (uma_summary_t *)(uintptr_t)uma_k_cached_load64(&uma_k_group(heap, page)->summary);
}

UMA_K_FAST uint64_t *uma_k_leaf(uma_summary_t *summary, uint32_t set, uint32_t page)
{
    return &summary->leaves[set][page / 64 % 64];
}

UMA_K_FAST uint64_t *uma_k_root(uma_heap_t *heap, uint32_t set, uint32_t page)
{
    return &uma_cluster(heap, page >> UMA_GROUP_SHIFT)->roots[set];
}

/* ---- Set updates ---- */

UMA_K_FAST void uma_k_begin_set_update(uma_heap_t *heap)
{
    uma_k_add64(&heap->counts[uma_k_stripe()].set_updates, ((uint64_t)1 << 32) + 1);
    uma_k_release();
}

UMA_K_FAST void uma_k_end_set_update(uma_heap_t *heap)
{
    uma_k_release();
    uma_k_add64(&heap->counts[uma_k_stripe()].set_updates, ~(uint64_t)0);
}

/* Returns twice the number of updates begun, plus one if any is under way. With `waits` it first
 * polls for a while for a moment with none. */
UMA_K_FAST uint32_t uma_k_count_set_updates(const uma_heap_t *heap, int waits)
{
    UMA_ROLLED
    for (uint32_t polls = waits ? UMA_K_SET_UPDATE_POLLS : 1;; uma_k_pause()) {
        uint64_t sum = 0;
        uma_k_acquire();
        UMA_ROLLED
        for (const uma_counts_t *counts = heap->counts; counts < heap->counts + UMA_STRIPES;
             counts += 4)
            sum += uma_k_load64(&counts[0].set_updates) + uma_k_load64(&counts[1].set_updates) +
                   uma_k_load64(&counts[2].set_updates) + uma_k_load64(&counts[3].set_updates);
        uma_k_acquire();
        if (!(uint32_t)sum || !--polls)
            return (uint32_t)(sum >> 32) * 2 + ((uint32_t)sum != 0);
    }
}

/* ---- Listing and pruning, both within a set update ---- */

UMA_K_FAST void uma_k_set_missing(uint64_t *word, uint64_t bits)
{
    if (~uma_k_load64(word) & bits)
        uma_k_or64(word, bits);
}

/* Sets the branch and root bits above leaves of the page's group that have gained bits. */
UMA_K_FAST void uma_k_list_leaves(uma_heap_t *heap, uma_summary_t *summary, uint32_t set,
                                  uint32_t page, uint64_t leaves)
{
    uma_k_acquire();
    uma_k_set_missing(&summary->branches[set], leaves);
    uma_k_acquire();
    uma_k_set_missing(uma_k_root(heap, set, page), uma_k_bit64(page >> UMA_GROUP_SHIFT));
}

UMA_K_FAST void uma_k_list(uma_heap_t *heap, uint32_t set, uint32_t page)
{
    uma_summary_t *summary = uma_k_summary(heap, page);
    uma_k_or64(uma_k_leaf(summary, set, page), uma_k_bit64(page));
    uma_k_list_leaves(heap, summary, set, page, uma_k_bit64(page / 64));
}

UMA_K_FAST void uma_k_list_free_stretch(uma_heap_t *heap, uint32_t first, uint32_t end)
{
    uint64_t leaves = 0;
    UMA_ROLLED
    for (uint32_t page = first; page < end; page = (page | 63) + 1) {
        uma_summary_t *summary = uma_k_summary(heap, page);
        uma_k_or64(uma_k_leaf(summary, UMA_FREE_PAGES, page), uma_k_bits_between(page, end));
        leaves |= uma_k_bit64(page / 64);
        if (leaves >> 63 || (page | 63) + 1 >= end) {
            uma_k_list_leaves(heap, summary, UMA_FREE_PAGES, page, leaves);
            leaves = 0;
        }
    }
}

/* Clears the parent's bit for an empty child. Restores it and returns false if the child has gained
 * a bit meanwhile. */
UMA_K_FAST int uma_k_prune_bit(uint64_t *parent, uint64_t bit, uint64_t *child)
{
    uma_k_and64(parent, ~bit);
    uma_k_release();
    if (!uma_k_or64(child, 0))
        return 1;
    uma_k_or64(parent, bit);
    return 0;
}

/* Call when the page's leaf seems empty. */
UMA_K_FAST void uma_k_prune(uma_heap_t *heap, uint32_t set, uint32_t page)
{
    uma_summary_t *summary = uma_k_summary(heap, page);
    uint64_t *branch = &summary->branches[set];
    const int is_pruned =
        uma_k_prune_bit(branch, uma_k_bit64(page / 64), uma_k_leaf(summary, set, page));
    uma_k_acquire();
    if (!is_pruned)
        uma_k_set_missing(uma_k_root(heap, set, page), uma_k_bit64(page >> UMA_GROUP_SHIFT));
    else if (!uma_k_load64(branch))
        uma_k_prune_bit(uma_k_root(heap, set, page), uma_k_bit64(page >> UMA_GROUP_SHIFT), branch);
}

/* Clears bits of the page's leaf, and returns those that were set. */
UMA_K_FAST uint64_t uma_k_unlist(uma_heap_t *heap, uint32_t set, uint32_t page, uint64_t bits)
{
    const uint64_t before = uma_k_and64(uma_k_leaf(uma_k_summary(heap, page), set, page), ~bits);
    UMA_FORGET(page);
    if (!(before & ~bits))
        uma_k_prune(heap, set, page);
    return before & bits;
}

/* ---- Looking ---- */

UMA_K_FAST uint32_t uma_k_clusters_in_use(const uma_heap_t *heap)
{
    return (uma_k_load32(&heap->group_count) + 63) / 64;
}

UMA_K_FAST uint64_t uma_k_roots(uma_heap_t *heap, uint32_t set, uint32_t cluster)
{
    return uma_k_load64(&uma_cluster(heap, cluster * 64)->roots[set]);
}

UMA_K_FAST int uma_k_set_has_pages(uma_heap_t *heap, uint32_t set)
{
    const uint32_t clusters = uma_k_clusters_in_use(heap);
    uint64_t any = uma_k_roots(heap, set, 0);
    UMA_ROLLED
    for (uint32_t cluster = 1; cluster < clusters; cluster++)
        any |= uma_k_roots(heap, set, cluster);
    return any != 0;
}

/* The first size class from this one on whose set has pages, or UMA_CLASSES. */
UMA_K_FAST uint32_t uma_k_next_class_with_pages(uma_heap_t *heap, uint32_t size_class)
{
    UMA_ROLLED
    while (size_class < UMA_CLASSES && !uma_k_set_has_pages(heap, size_class))
        size_class++;
    return size_class;
}

/* Scales *fraction, out of 2^32, to a number below `count`. The remainder stays in *fraction, so
 * one random number serves several choices. */
UMA_K_FAST uint32_t uma_k_choose(uint32_t *fraction, uint32_t count)
{
    const uint64_t scaled = (uint64_t)*fraction * count;
    *fraction = (uint32_t)scaled;
    return (uint32_t)(scaled >> 32);
}

UMA_K_FAST uint32_t uma_k_choose_bit(uint32_t *fraction, uint64_t bits)
{
    return bits ? uma_k_nth_bit64(bits, uma_k_choose(fraction, uma_k_count_bits64(bits))) : 0;
}

/* Picks one of a cluster's groups, stores its branch and returns its first page. A segment's last
 * group may be tiny, and would be crowded if it were picked as often as a full one. So a group with
 * under half as many leaves as its neighbour passes some picks on to it. Free pages are taken from
 * the bottom, and do not need this. */
UMA_K_FAST uint32_t uma_k_pick_group(uma_heap_t *heap, uint32_t set, uint32_t cluster,
                                     uint64_t roots, uint32_t *fraction, uint64_t *branch)
{
    const uint32_t group = uma_k_choose_bit(fraction, roots);
    const uint64_t lower = roots & (uma_k_bit64(group) - 1);
    uint32_t first = (cluster * 64 + group) << UMA_GROUP_SHIFT;
    const uint32_t next = (cluster * 64 + 63 - uma_k_leading_zeros64(lower ? lower : roots))
                          << UMA_GROUP_SHIFT;
    *branch = uma_k_load64(&uma_k_summary(heap, first)->branches[set]);
    if (set != UMA_FREE_PAGES) {
        const uint64_t other = uma_k_load64(&uma_k_summary(heap, next)->branches[set]);
        uint32_t toss = *fraction * 0x85EBCA77u;
        if (uma_k_choose(&toss, uma_k_count_bits64(other)) > 2 * uma_k_count_bits64(*branch)) {
            first = next;
            *branch = other;
        }
    }
    UMA_FORGET(first);
    return first;
}

/* A page of the set: the lowest for a fraction of 0, and one at random for a random fraction. Its
 * leaf's bits go to *leaf. A leaf is empty while another lane is about to prune it. */
UMA_K_FAST uint32_t uma_k_pick_with_leaf(uma_heap_t *heap, uint32_t set, uint32_t fraction,
                                         uint64_t *leaf)
{
    /* Most heaps have one cluster, so its roots are loaded before the count is known. */
    const uint32_t clusters = uma_k_clusters_in_use(heap);
    uint64_t bits = uma_k_roots(heap, set, 0);
    uint32_t cluster = uma_k_choose(&fraction, clusters);
    UMA_ROLLED
    for (uint32_t left = clusters > 1 ? clusters : 0; left; left--) {
        bits = uma_k_roots(heap, set, cluster);
        if (bits)
            break;
        cluster = cluster + 1 < clusters ? cluster + 1 : 0;
    }
    if (!bits)
        return UMA_K_SET_IS_EMPTY;
    uma_k_acquire();
    uint32_t page = uma_k_pick_group(heap, set, cluster, bits, &fraction, &bits);
    page += 64 * uma_k_choose_bit(&fraction, bits);
    *leaf = uma_k_load64(uma_k_leaf(uma_k_summary(heap, page), set, page));
    return page + (*leaf ? uma_k_choose_bit(&fraction, *leaf) : UMA_K_EMPTY_LEAF);
}

UMA_K_FAST uint32_t uma_k_pick(uma_heap_t *heap, uint32_t set, uint32_t fraction)
{
    uint64_t leaf = 0;
    return uma_k_pick_with_leaf(heap, set, fraction, &leaf);
}

#endif
