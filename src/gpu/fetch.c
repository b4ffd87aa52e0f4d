#include "gpu/fetch.h"

#include "base/tuning.h"
#include "core/mistakes.h"
#include "core/page_sets.h"
#include "gpu/scope.h"
#include "gpu/spans.h"
#include "gpu/streams.h"

static const char fetching[] = "fetching the kernels' state";

static bool device_is_authority(const uma_arena_t *arena)
{
    return uma_has_gpu(arena) && !arena->gpu->kernels.upload_pending;
}

arena_status_t uma_request_news(uma_arena_t *arena, arena_stream_t stream)
{
    if (!device_is_authority(arena))
        return ARENA_OK;
    const uma_kernels_t *kernels = &arena->gpu->kernels;
    return uma_cuda_status(uma_cuda.copy(kernels->counters, &kernels->device->slabs,
                                         sizeof *kernels->counters, UMA_DOWNLOAD, stream),
                           fetching);
}

arena_status_t uma_fetch_news(uma_arena_t *arena)
{
    const arena_stream_t stream = arena->gpu->streams.own;
    return uma_finish_copies(arena, stream, uma_request_news(arena, stream));
}

bool uma_met_wrong_version(const uma_arena_t *arena)
{
    return arena->gpu->kernels.counters->news.wrong_version != 0;
}

bool uma_kernels_were_busy(const uma_arena_t *arena)
{
    if (!device_is_authority(arena))
        return false;
    for (size_t i = 0; i < UMA_STRIPES; i++)
        if (arena->gpu->kernels.counters->stripes[i].entered)
            return true;
    return uma_met_wrong_version(arena);
}

int uma_copy_records(uma_arena_t *arena, uma_direction_t direction)
{
    UMA_EACH_EXTENT (pages, arena, .any = UMA_FETCHED, .gap = UMA_RECORDS_WORTH_A_CALL) {
        uma_record_t *host = pages.segment->gpu->records + pages.first;
        uma_record_t *device = pages.segment->gpu->span.records + pages.first;
        const bool up = direction == UMA_UPLOAD;
        UMA_TRY(uma_cuda.copy(up ? device : host, up ? host : device,
                              uma_extent_pages(pages) * sizeof *host, direction,
                              arena->gpu->streams.own));
    }
    return 0;
}

static arena_status_t fetch_changed_bits(uma_arena_t *arena)
{
    const arena_stream_t stream = arena->gpu->streams.own;
    int error = 0;
    UMA_EACH_SEGMENT (whole, arena) {
        uma_span_copy_t *copy = whole.segment->gpu;
        if (copy->awaited_grant <= arena->gpu->kernels.counters->news.installed_grants)
            copy->awaited_grant = 0;
        if (!error && !copy->awaited_grant)
            error = uma_cuda.copy(copy->changed, copy->span.changed,
                                  uma_changed_bytes(whole.segment), UMA_DOWNLOAD, stream);
    }
    return uma_finish_copies(arena, stream, uma_cuda_status(error, fetching));
}

arena_status_t uma_fetch_records(uma_arena_t *arena)
{
    if (!uma_kernels_were_busy(arena))
        return ARENA_OK;
    UMA_TRY(uma_complete_spans(arena));
    UMA_TRY(fetch_changed_bits(arena));
    UMA_EACH_SEGMENT (whole, arena)
        for (size_t page = 0; page < whole.end; page += 64)
            whole.segment->sets[page / 64][__builtin_ctz(UMA_FETCHED)] |=
                whole.segment->gpu->changed[page / 64];
    return uma_finish_copies(arena, arena->gpu->streams.own,
                             uma_cuda_status(uma_copy_records(arena, UMA_DOWNLOAD), fetching));
}

arena_status_t uma_fetch_all(uma_arena_t *arena)
{
    UMA_TRY(uma_wait_for_kernels(arena));
    UMA_TRY(uma_fetch_news(arena));
    return uma_fetch_records(arena);
}

/* A kernel overwrites this value when it calls the allocator. It is not zero, so that settling
 * still knows of the earlier calls. */
static int age_entries(const uma_arena_t *arena)
{
    static const uint32_t earlier = ~(uint32_t)UMA_LAYOUT_VERSION;
    const uma_kernels_t *kernels = &arena->gpu->kernels;
    for (size_t i = 0; i < UMA_STRIPES; i++)
        if (kernels->counters->stripes[i].entered)
            UMA_TRY(uma_cuda.copy(&kernels->device->stripes[i].entered, &earlier, sizeof earlier,
                                  UMA_UPLOAD, arena->gpu->streams.own));
    return 0;
}

/* A kernel that was launched before the entries aged is waited for, and a later one shows. */
arena_status_t uma_fetch_again(uma_arena_t *arena, bool *is_snapshot)
{
    *is_snapshot = true;
    if (!device_is_authority(arena))
        return ARENA_OK;
    UMA_TRY(uma_finish_copies(arena, arena->gpu->streams.own,
                              uma_cuda_status(age_entries(arena), fetching)));
    UMA_TRY(uma_fetch_all(arena));
    UMA_TRY(uma_fetch_news(arena));
    for (size_t i = 0; i < UMA_STRIPES; i++)
        *is_snapshot &= arena->gpu->kernels.counters->stripes[i].entered != UMA_LAYOUT_VERSION;
    return ARENA_OK;
}

/* A kernel may have been launched with no hand-over. It sets `changed` in the mailbox when it first
 * changes a record. */
bool uma_records_are_current(const uma_arena_t *arena)
{
    return !device_is_authority(arena) ||
           (!uma_kernels_may_run(arena) &&
            !__atomic_load_n(&arena->gpu->kernels.mailbox->changed, __ATOMIC_RELAXED));
}

void uma_check_launch_was_announced(uma_arena_t *arena)
{
    if (arena->debug && !uma_kernels_may_run(arena))
        uma_mistake(arena, ARENA_ERR_OWNER,
                    "a kernel allocated or freed in %s while the host owned it: call "
                    "arena_to_device() before the launch",
                    arena->title);
}

arena_status_t uma_fetch_page_state(uma_arena_t *arena, const uma_segment_t *segment, size_t page,
                                    uint64_t *state)
{
    const arena_stream_t stream = arena->gpu->streams.own;
    uma_gpu_scope_t scope;
    arena_status_t status = uma_gpu_enter(arena, &scope);
    if (!status) {
        const int error = uma_cuda.copy(state, &segment->gpu->span.records[page].state,
                                        sizeof *state, UMA_DOWNLOAD, stream);
        status = uma_finish_copies(arena, stream, uma_cuda_status(error, fetching));
    }
    return uma_gpu_leave(arena, &scope, status);
}
