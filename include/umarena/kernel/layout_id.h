/* Pins the layout: a number that changes when any field moves, and the offsets that never may.
 * layout.h includes this after its types. */
#ifndef UMARENA_KERNEL_LAYOUT_ID_H
#define UMARENA_KERNEL_LAYOUT_ID_H

/* Each field has a weight of its own, so that two cannot change places unnoticed. */
#define UMA_AT(weight, type, field)                                                                \
    ((uint64_t)UMA_OFFSET(uma_##type##_t, field) * (2 * (weight) + 1) * 0x9E3779B1u *              \
     ((weight) + 97))

/* clang-format off */
#define UMA_LAYOUT_SUM ( \
    UMA_AT(1, record, state) + UMA_AT(2, record, renewed) + \
    UMA_AT(3, record, bits) + \
    UMA_AT(4, summary, leaves) + UMA_AT(5, summary, branches) + \
    UMA_AT(6, group, summary) + UMA_AT(7, group, records) + \
    UMA_AT(8, group, changed) + UMA_AT(9, group, address) + \
    UMA_AT(10, span, base) + UMA_AT(11, span, bytes) + \
    UMA_AT(12, span, records) + UMA_AT(13, span, host_shapes) + \
    UMA_AT(14, span, changed) + UMA_AT(15, span, summaries) + \
    UMA_AT(16, span, first_group) + UMA_AT(17, span, table_bytes) + \
    UMA_AT(18, stretch, first) + UMA_AT(19, stretch, pages) + \
    UMA_AT(20, grant, span) + UMA_AT(21, grant, slot) + \
    UMA_AT(22, grant, limit) + UMA_AT(23, grant, stretch_count) + \
    UMA_AT(24, grant, stretches) + \
    UMA_AT(25, mailbox, request) + UMA_AT(26, mailbox, changed) + \
    UMA_AT(27, mailbox, answered) + UMA_AT(28, mailbox, grant) + \
    UMA_AT(29, stripe, directory) + UMA_AT(30, stripe, directory_shift) + \
    UMA_AT(31, mailbox, is_attended) + UMA_AT(32, stripe, stripe_mask) + \
    UMA_AT(33, stripe, seal_flags) + UMA_AT(34, stripe, home_base) + \
    UMA_AT(35, stripe, home_bytes) + UMA_AT(36, stripe, home_records) + \
    UMA_AT(37, counts, transits) + UMA_AT(38, counts, failures) + \
    UMA_AT(39, counts, failed_bytes) + UMA_AT(40, counts, largest_failure) + \
    UMA_AT(41, bin, cursor) + UMA_AT(42, bin, freed) + \
    UMA_AT(43, pool, next_page) + UMA_AT(44, pool, run_ceiling) + \
    UMA_AT(45, pool, barren) + UMA_AT(46, pool, barren_run) + \
    UMA_AT(47, growth, turn) + UMA_AT(48, growth, limit) + \
    UMA_AT(49, growth, host_is_told) + UMA_AT(50, growth, mailbox) + \
    UMA_AT(51, news, first_misuse) + UMA_AT(52, news, installed_turn) + \
    UMA_AT(53, news, waited_nanoseconds) + UMA_AT(54, news, went_unanswered) + \
    UMA_AT(55, heap, pool) + UMA_AT(56, heap, growth) + \
    UMA_AT(57, heap, news) + UMA_AT(58, heap, counts) + \
    UMA_AT(59, heap, bins) + UMA_AT(60, heap, spans) + \
    UMA_AT(61, heap, span_count) + UMA_AT(62, heap, group_count) + \
    UMA_AT(63, heap, cluster_count) + UMA_AT(64, counts, failed_classes) + \
    UMA_AT(65, cluster, roots) + UMA_AT(66, cluster, groups) + \
    UMA_AT(67, pool, times_run_out) + UMA_AT(68, pool, fresh_end) + \
    UMA_AT(69, pool, spent_end) + UMA_AT(70, heap, slabs) + \
    UMA_AT(71, slab_counts, spare) + UMA_AT(72, slab_counts, without_slab) + \
    UMA_AT(73, bin, started) + \
    sizeof(uma_record_t) * 8191 + sizeof(uma_summary_t) * 131 + sizeof(uma_heap_t))
/* clang-format on */

/* The version above 24 bits that depend on the offsets. */
enum { UMA_LAYOUT = UMA_LAYOUT_VERSION << 24 | (int)(UMA_LAYOUT_SUM % 16777213) };

#ifdef __cplusplus
#define UMA_PIN(condition) static_assert(condition, "the kernels' layout has changed")
#else
#define UMA_PIN(condition) _Static_assert(condition, "the kernels' layout has changed")
#endif

UMA_PIN(sizeof(uma_stripe_t) == 128 && sizeof(uma_first_stripe_t) == 128);
UMA_PIN(UMA_OFFSET(uma_stripe_t, layout) == 0 && UMA_OFFSET(uma_stripe_t, entered) == 4);
UMA_PIN(UMA_OFFSET(uma_first_stripe_t, foreign_kernel) == 20);
UMA_PIN(UMA_OFFSET(uma_heap_t, handle) - UMA_OFFSET(uma_heap_t, stripes) == 1024);
UMA_PIN(UMA_OFFSET(uma_heap_t, bins) - UMA_OFFSET(uma_heap_t, handle) >= UMA_FIRST_RELEASE_BYTES);
/* Words that are loaded four at a time, and tables that are cleared a grain at a time. */
UMA_PIN(UMA_OFFSET(uma_record_t, bits) % 16 == 0 && sizeof(uma_record_t) % 32 == 0);
UMA_PIN(sizeof(uma_summary_t) % 128 == 0 && UMA_OFFSET(uma_heap_t, handle) % 128 == 0);
UMA_PIN((int)UMA_PAGE_SETS < (int)UMA_TAIL && UMA_STRIPES == 8);

#endif
