/* A *backing* is one allocation of device memory. It covers whole *granules*, the driver's unit of
 * mapping, which is 2 MiB on every known GPU. CUDA can neither lengthen a backing nor release part
 * of one, and each adds tens of microseconds to a change of the view. So a device copy starts as a
 * single backing, and gains more in three ways:
 *
 * - Regrowing adds one. From UMA_MAX_BACKINGS on, the smallest is left out and the new one takes
 * its share, so growth needs the new size and at most an eighth of the old.
 * - A trim replaces a backing by one for each stretch of granules that is still needed.
 * - The gaps that this leaves get backings as they come into use again.
 *
 * Nothing is given up before its replacement is complete. */
#include "backend/device_copy.h"

#include <errno.h>
#include <stdlib.h>

#include "base/error.h"
#include "platform/os.h"

typedef enum view { AT_BASE, AT_ALIAS, VIEWS } view_t;

/* The table has an entry for each granule, which is zero in a gap. All of a backing's entries have
 * its bounds, and only the first has the other fields. */
typedef struct uma_backing {
    size_t first, end; /* granules */
    unsigned long long handle;
    bool is_borrowed; /* a smaller or larger memory that shares it must release it */
    bool is_mapped[VIEWS];
    uma_access_t access[VIEWS];
} backing_t;

static size_t granule_count(const uma_mirror_t *mirror)
{
    return mirror->backings ? mirror->mapped_bytes / mirror->granule_bytes : 0;
}

static size_t length_of(const backing_t *backing)
{
    return backing->end - backing->first;
}

/* The first backing that reaches into the granules, or NULL. */
static backing_t *find_backing(const uma_mirror_t *mirror, size_t granule, size_t end)
{
    for (; granule < end; granule++)
        if (mirror->backings[granule].end)
            return &mirror->backings[mirror->backings[granule].first];
    return NULL;
}

#define EACH_BACKING_IN(backing, mirror, from, to)                                                 \
    for (backing_t * (backing) = find_backing(mirror, from, to); backing;                          \
         (backing) = find_backing(mirror, (backing)->end, to))
#define EACH_BACKING(backing, mirror) EACH_BACKING_IN (backing, mirror, 0, granule_count(mirror))

static void fill_table(const uma_mirror_t *mirror, size_t first, size_t end, backing_t entry)
{
    for (; first < end; first++)
        mirror->backings[first] = entry;
}

static char *address_in(const uma_memory_t *memory, view_t view, size_t granule)
{
    return (view == AT_BASE ? memory->base : memory->mirror.device_copy) +
           granule * memory->mirror.granule_bytes;
}

/* Changes only what differs, so it can be repeated after a failure. Like the other functions here
 * that return int, it gives a CUDA error. */
static int set_access(const uma_memory_t *memory, backing_t *backing, view_t view,
                      uma_access_t access)
{
    char *address = address_in(memory, view, backing->first);
    const size_t bytes = length_of(backing) * memory->mirror.granule_bytes;
    const bool maps = access != UMA_NO_ACCESS;
    int error = 0;
    if (backing->is_mapped[view] != maps)
        error = maps ? uma_driver.map(address, bytes, backing->handle)
                     : uma_driver.unmap(address, bytes);
    if (error)
        return error;
    backing->is_mapped[view] = maps;
    if (maps && backing->access[view] != access)
        error = uma_driver.set_access(address, bytes, uma_location_of(memory->gpu, ARENA_ON_DEVICE),
                                      access);
    if (!error)
        backing->access[view] = access;
    return error;
}

static void release_backing(const uma_memory_t *memory, backing_t *backing)
{
    for (view_t view = AT_BASE; view < VIEWS; view++)
        UMA_TRY_TWICE(set_access(memory, backing, view, UMA_NO_ACCESS));
    if (!backing->is_borrowed)
        UMA_TRY_TWICE(uma_driver.release_backing(backing->handle));
}

/* Gives each gap among the granules a backing, and opens them all at the alias. */
static int cover(const uma_memory_t *memory, size_t granule, size_t end)
{
    const uma_mirror_t *mirror = &memory->mirror;
    int error = 0;
    for (; !error && granule < end; granule = mirror->backings[granule].end) {
        if (!mirror->backings[granule].end) {
            const backing_t *next = find_backing(mirror, granule, end);
            backing_t made = {.first = granule, .end = next ? next->first : end};
            error =
                uma_driver.create_backing(&made.handle, length_of(&made) * mirror->granule_bytes,
                                          uma_location_of(memory->gpu, ARENA_ON_DEVICE));
            if (error)
                break;
            fill_table(mirror, made.first, made.end, made);
        }
        error = set_access(memory, find_backing(mirror, granule, end), AT_ALIAS, UMA_FULL_ACCESS);
    }
    return error;
}

static int update_view(const uma_memory_t *memory, size_t first, size_t end)
{
    EACH_BACKING_IN (backing, &memory->mirror, first, end) {
        UMA_TRY(set_access(memory, backing, AT_BASE, memory->mirror.device_access));
    }
    return 0;
}

arena_status_t uma_set_device_access(uma_memory_t *memory, uma_access_t access)
{
    memory->mirror.device_access = access;
    return uma_cuda_status(update_view(memory, 0, granule_count(&memory->mirror)),
                           access == UMA_NO_ACCESS ? "closing the device view"
                                                   : "opening the device view");
}

arena_status_t uma_back_device_copy(const uma_memory_t *memory, uma_range_t range)
{
    const size_t granule_bytes = memory->mirror.granule_bytes, first = range.offset / granule_bytes;
    const size_t end = uma_round_up(range.offset + range.bytes, granule_bytes) / granule_bytes;
    const int error = cover(memory, first, end);
    return uma_cuda_status(error ? error : update_view(memory, first, end),
                           "taking back GPU memory that a trim gave up");
}

/* ---- Shrinking ---- */

/* The first granule before `end` that is kept or is not, as asked; else `end`. */
static size_t find_kept(const uma_mirror_t *mirror, uma_keeper_t keeper, bool is_kept,
                        size_t granule, size_t end)
{
    const size_t bytes = mirror->granule_bytes;
    while (granule < end &&
           keeper.keeps(keeper.context, (uma_range_t){granule * bytes, bytes}) != is_kept)
        granule++;
    return granule;
}

/* The old backing is read at `base`, so that the new ones can take its place at the alias. */
static int move_to_new_backings(const uma_memory_t *memory, backing_t *old, uma_keeper_t keeper,
                                arena_stream_t stream)
{
    const uma_mirror_t *mirror = &memory->mirror;
    int error = set_access(memory, old, AT_BASE, UMA_FULL_ACCESS);
    if (!error)
        error = set_access(memory, old, AT_ALIAS, UMA_NO_ACCESS);
    for (size_t first = old->first, end;
         !error && (first = find_kept(mirror, keeper, true, first, old->end)) < old->end;
         first = end) {
        end = find_kept(mirror, keeper, false, first, old->end);
        error = cover(memory, first, end);
        if (!error)
            error = uma_cuda.copy(address_in(memory, AT_ALIAS, first),
                                  address_in(memory, AT_BASE, first),
                                  (end - first) * mirror->granule_bytes, UMA_EITHER_WAY, stream);
    }
    /* No copy may outlive the memory that it uses. */
    const int wait_error = uma_cuda.wait_for_stream(stream);
    if (wait_error)
        uma_cuda.wait_for_stream(stream);
    return error ? error : wait_error;
}

static int replace_backing(const uma_memory_t *memory, backing_t old, uma_keeper_t keeper,
                           arena_stream_t stream)
{
    const uma_mirror_t *mirror = &memory->mirror;
    fill_table(mirror, old.first, old.end, (backing_t){0});
    const int error = move_to_new_backings(memory, &old, keeper, stream);
    if (!error) {
        release_backing(memory, &old);
        return 0;
    }
    EACH_BACKING_IN (made, mirror, old.first, old.end)
        release_backing(memory, made);
    fill_table(mirror, old.first, old.end, old);
    /* If this fails too, the old backing is mapped when it is next needed. */
    update_view(memory, old.first, old.end);
    cover(memory, old.first, old.end);
    return error;
}

arena_status_t uma_shrink_device_copy(uma_memory_t *memory, uma_keeper_t keeper,
                                      arena_stream_t stream)
{
    const uma_mirror_t *mirror = &memory->mirror;
    const backing_t *backing = NULL;
    int error = 0;
    for (size_t end = 0; (backing = find_backing(mirror, end, granule_count(mirror)));) {
        end = backing->end;
        /* One that cannot be replaced for want of memory must not hold up the others. */
        if (find_kept(mirror, keeper, false, backing->first, end) < end) {
            const int failure = replace_backing(memory, *backing, keeper, stream);
            error = failure ? failure : error;
        }
    }
    return uma_cuda_status(error, "giving GPU memory back");
}

/* ---- Making, regrowing and releasing ---- */

/* The backing that a larger memory does without, or NULL. */
static const backing_t *left_out(const uma_mirror_t *old)
{
    const backing_t *smallest = NULL;
    size_t count = 0;
    EACH_BACKING (backing, old)
        if (!count++ || length_of(backing) < length_of(smallest))
            smallest = backing;
    return count >= UMA_MAX_BACKINGS ? smallest : NULL;
}

static void borrow_backings(const uma_mirror_t *mirror, const uma_mirror_t *old)
{
    const backing_t *spared = left_out(old);
    size_t end = 0;
    EACH_BACKING (backing, old) {
        if (backing == spared)
            continue;
        const backing_t borrowed = {
            .first = end, .end = end + length_of(backing), backing->handle, .is_borrowed = true};
        fill_table(mirror, borrowed.first, borrowed.end, borrowed);
        end = borrowed.end;
    }
}

void uma_bequeath_backings(uma_memory_t *old, uma_memory_t *heir)
{
    const backing_t *spared = left_out(&old->mirror);
    EACH_BACKING (backing, &old->mirror)
        backing->is_borrowed = backing != spared;
    EACH_BACKING (backing, &heir->mirror)
        backing->is_borrowed = false;
}

arena_status_t uma_map_device_copy(uma_memory_t *memory, const uma_memory_t *old)
{
    static const char doing[] = "mapping a mirror segment";
    uma_mirror_t *mirror = &memory->mirror;
    int error = uma_mapping_granularity(memory->gpu->device, &mirror->granule_bytes);
    if (error)
        return uma_cuda_status(error, doing);
    const size_t alignment = uma_round_up(uma_alignment_of(memory), mirror->granule_bytes);
    mirror->mapped_bytes = uma_round_up(memory->bytes, mirror->granule_bytes);
    mirror->backings = calloc(mirror->mapped_bytes / mirror->granule_bytes, sizeof(backing_t));
    if (!mirror->backings)
        return uma_system_status(ENOMEM, doing);

    if (old)
        borrow_backings(mirror, &old->mirror);
    if (!memory->reservation.base)
        error = uma_driver.reserve(&memory->base, mirror->mapped_bytes, alignment);
    if (!error)
        error =
            uma_driver.reserve(&mirror->device_copy, mirror->mapped_bytes, mirror->granule_bytes);
    return uma_cuda_status(error ? error : cover(memory, 0, granule_count(mirror)), doing);
}

/* Virtual memory belongs to the process, and outlives a device reset. A child has none of it. */
void uma_release_device_copy(uma_memory_t *memory, uma_context_t context)
{
    const uma_mirror_t *mirror = &memory->mirror;
    if (context != UMA_CONTEXT_FORKED) {
        EACH_BACKING (backing, mirror)
            release_backing(memory, backing);
        /* The driver keeps its reservations blank, and may hand this one out again. */
        if (mirror->covers_base)
            UMA_TRY_TWICE(uma_os_blank(memory->base, mirror->mapped_bytes));
        if (memory->base && !memory->reservation.base)
            uma_driver.unreserve(memory->base, mirror->mapped_bytes);
        if (mirror->device_copy)
            uma_driver.unreserve(mirror->device_copy, mirror->mapped_bytes);
    }
    free(mirror->backings);
}
