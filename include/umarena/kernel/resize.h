/* realloc as kernels run it. */
#ifndef UMARENA_KERNEL_RESIZE_H
#define UMARENA_KERNEL_RESIZE_H

#include "blocks.h"

/* Resizing a block ends its promise, even where the block stays. */
UMA_K_FAST void uma_k_renew(uma_heap_t *heap, const char *block)
{
    const uma_span_t *span = uma_k_find_span(heap, (uintptr_t)block);
    uint32_t page = uma_k_page_at(heap, (uintptr_t)block), slot = 0;
    uint64_t state = uma_k_load64(&uma_k_record(heap, page)->state);
    if (uma_kind(state) == UMA_VACANT)
        state = uma_state_of_shape(
            uma_k_load32(&span->host_shapes[uma_k_place_in(span, (uintptr_t)block)]));
    if (uma_is_slab(state)) {
        slot = uma_slot_in_slab(state, (uint32_t)(uintptr_t)block % UMA_PAGE_BYTES);
        page -= uma_place_in_slab(state);
    }
    uma_k_or64(&uma_k_record(heap, page)->renewed, uma_renewal_of(slot));
    uma_k_note_changed(heap, page, page + 1);
}

/* A kernel's sealed block grows into its slack, or growing it by one element at a time would copy
 * it each time. A block of the host's always moves, because sanitizers have recorded its size. */
UMA_K_FAST int uma_k_grow_sealed(uma_heap_t *heap, char *block, size_t bytes, size_t held,
                                 size_t size)
{
    const uma_record_t *record = uma_k_record(heap, uma_k_page_at(heap, (uintptr_t)block));
    if (size < held || size > bytes - UMA_SEALED_EXTRA ||
        uma_kind(uma_k_load64(&record->state)) == UMA_VACANT || !uma_redzone_is_whole(block, held))
        return 0;
    if (bytes > UMA_MAX_SMALL)
        uma_k_renew(heap, block);
    UMA_ROLLED
    for (size_t i = held; i < size; i++)
        block[i] = 0;
    uma_seal(block, bytes, size);
    return 1;
}

#define UMA_K_RESIZED (UMA_DAMAGED - 1)

/* Returns how many bytes the block holds if it should move, UMA_K_RESIZED if it need not, and
 * UMA_DAMAGED if it is no sound block. */
UMA_K_FAST size_t uma_k_resize_in_place(uma_heap_t *heap, char *block, size_t size)
{
    const size_t bytes = uma_k_block_bytes(heap, block);
    const uint32_t seal_flags = uma_k_seal_flags(heap);
    const size_t held = bytes && seal_flags ? uma_sealed_size(block, bytes, seal_flags) : bytes;
    if (!bytes || held == UMA_DAMAGED) {
        const uma_misuse_t not_a_block =
            uma_k_find_span(heap, (uintptr_t)block) ? UMA_INTERIOR_POINTER : UMA_FOREIGN_BLOCK;
        const uma_misuse_t damage =
            bytes && uma_is_poisoned(block, bytes, seal_flags) ? UMA_NOT_LIVE : UMA_OVERRUN;
        uma_k_report_misuse(heap, bytes ? damage : not_a_block, (uintptr_t)block);
        return UMA_DAMAGED;
    }
    if (seal_flags)
        return uma_k_grow_sealed(heap, block, bytes, held, size) ? UMA_K_RESIZED : held;
    if (size <= held && held > UMA_MAX_SMALL)
        uma_k_renew(heap, block);
    return size <= held && (size >= held / 2 || held == UMA_GRAIN) ? UMA_K_RESIZED : held;
}

/* What realloc needs again after it has allocated. It is kept on the lane's stack: in registers it
 * would take a kernel past the 64 that a block of 1,024 threads may have. */
typedef struct uma_k_move {
    struct arena *arena;
    char *block, *moved;
    size_t size, held;
    size_t bytes; /* to try next, with any padding; 0 once the block is not to move */
    uint32_t lanes;
} uma_k_move_t;

/* A shrinking block may stay if there is no room. */
UMA_K_FAST int uma_k_may_stay(const uma_k_move_t *move)
{
    return move->block && move->size <= move->held && !uma_k_seal_flags(uma_k_heap(move->arena));
}

UMA_K_FAST size_t uma_k_bytes_for_move(const uma_k_move_t *move, size_t size)
{
    return uma_k_padded(uma_k_seal_flags(uma_k_heap(move->arena)), size, UMA_GRAIN);
}

/* A block that moves grows by at least half, which keeps the total copying linear. */
UMA_K_SLOW void uma_k_begin_move(uma_k_move_t *move)
{
    size_t held = UMA_DAMAGED;
    if (move->arena && uma_k_enter(uma_k_heap(move->arena)))
        held = move->block ? uma_k_resize_in_place(uma_k_heap(move->arena), move->block, move->size)
                           : 0;
    move->held = held;
    if (held < UMA_K_RESIZED)
        move->bytes = uma_k_bytes_for_move(
            move, move->size > held && held + held / 2 > move->size ? held + held / 2 : move->size);
}

/* Records a try's result. If a try for more than the size has failed, the next is for the size
 * itself. */
UMA_K_SLOW void uma_k_end_try(uma_k_move_t *move, char *moved)
{
    uma_heap_t *heap = uma_k_heap(move->arena);
    const size_t least = uma_k_bytes_for_move(move, move->size);
    move->moved = moved;
    move->bytes = !moved && move->bytes > least ? least : 0;
    if (moved && uma_k_seal_flags(heap))
        uma_k_seal_block(heap, moved, move->size);
    else if (!moved && !move->bytes && !uma_k_may_stay(move))
        uma_k_report_failure(heap, least);
}

/* Allocates without the inlined fast path. The caller seals the block or reports the failure. */
UMA_K_FAST char *uma_k_take_for_move(uma_k_move_t *move)
{
    const uma_k_claim_t none = {UMA_K_DRAW_AGAIN, 0, 0};
    char *block = uma_k_is_large(move->bytes)
                      ? uma_k_indirect(uma_k_take_large)(uma_k_heap(move->arena), move->bytes)
                      : NULL;
    if (block || move->bytes > UMA_MAX_SMALL)
        return block;
    return uma_k_keep_trying(uma_k_heap(move->arena),
                             uma_class_of((uint32_t)move->bytes) + UMA_K_IS_QUIET, none, 0);
}

UMA_K_SLOW void uma_k_copy_for_move(const uma_k_move_t *move)
{
    const size_t kept = move->held < move->size ? move->held : move->size;
    uma_k_copy_together(move->lanes, move->moved, move->block, move->moved ? kept : 0);
}

UMA_K_FAST void *uma_k_realloc(struct arena *arena, void *block, size_t size)
{
    uma_k_move_t move = {arena, (char *)block, NULL, size, 0, 0, uma_k_active_lanes()};
    uma_k_begin_move(&move);
    UMA_ROLLED
    while (move.bytes)
        uma_k_end_try(&move, uma_k_take_for_move(&move));
    uma_k_copy_for_move(&move);
    /* A free's fences push the stack out of the cache, so nothing is read from it afterwards. */
    char *const moved = move.moved;
    if (moved) {
        uma_k_free(move.arena, move.block);
        return moved;
    }
    const int stays =
        move.held == UMA_K_RESIZED || (move.held != UMA_DAMAGED && uma_k_may_stay(&move));
    return stays ? move.block : NULL;
}

#endif
