#include "gpu/upload.h"

#include <string.h>

#include "base/tuning.h"
#include "gpu/directory.h"
#include "gpu/fetch.h"
#include "gpu/image.h"
#include "gpu/spans.h"
#include "gpu/streams.h"
#include "gpu/summaries.h"

static const char sending[] = "sending the kernels' state";

uint32_t uma_stripes_for(size_t room_pages)
{
    uint32_t stripes = UMA_STRIPES;
    while (stripes > 1 && room_pages < stripes * UMA_ROOM_PAGES_PER_STRIPE)
        stripes /= 2;
    return stripes;
}

void uma_take_authority(uma_arena_t *arena)
{
    uma_kernels_t *kernels = &arena->gpu->kernels;
    if (uma_kernels_were_busy(arena))
        kernels->slabs = kernels->counters->slabs;
    kernels->upload_pending = true;
}

typedef struct survey {
    size_t pages[UMA_MAX_SEGMENTS]; /* the kernels', in each slot */
    size_t used_pages;
    const uma_segment_t *main_segment; /* has the most of them */
    uma_extent_t longest_room;
    bool names_an_unused_segment;
} survey_t;

static void take_survey(const uma_arena_t *arena, survey_t *survey)
{
    UMA_EACH_EXTENT (room, arena, .any = UMA_ROOM) {
        survey->pages[room.segment->slot] += uma_extent_pages(room);
        if (uma_extent_pages(room) > uma_extent_pages(survey->longest_room))
            survey->longest_room = room;
    }
    UMA_EACH_EXTENT (used, arena, .any = UMA_KERNEL_USED) {
        survey->pages[used.segment->slot] += uma_extent_pages(used);
        survey->used_pages += uma_extent_pages(used);
    }
    UMA_EACH_SEGMENT (whole, arena) {
        const size_t pages = survey->pages[whole.segment->slot];
        if (pages > (survey->main_segment ? survey->pages[survey->main_segment->slot] : 0))
            survey->main_segment = whole.segment;
        survey->names_an_unused_segment |= !pages && whole.segment->gpu->is_named;
    }
}

/* The fields of the heap that come before the bins. */
static void compose_front(const uma_arena_t *arena, const survey_t *survey, uint32_t stripe_mask,
                          size_t growth_limit)
{
    const uma_kernels_t *kernels = &arena->gpu->kernels;
    uma_heap_t *image = memset(kernels->image, 0, offsetof(uma_heap_t, bins));
    const uma_span_t main_span =
        survey->main_segment ? survey->main_segment->gpu->span : (uma_span_t){0};
    const uint32_t reach = (growth_limit ? UMA_PARTS_IN_REACH : 1u) << kernels->directory.shift;
    for (size_t i = 0; i < UMA_STRIPES; i++)
        image->stripes[i] = (uma_stripe_t){.layout = UMA_LAYOUT_VERSION,
                                           .directory = kernels->directory.entries,
                                           .directory_shift = kernels->directory.shift,
                                           .stripe_mask = stripe_mask,
                                           .seal_flags = arena->seal_flags,
                                           .reach_mask = reach - 1,
                                           .main_base = main_span.base,
                                           .main_bytes = main_span.bytes,
                                           .main_records = main_span.records};
    const uma_stretch_t fresh =
        survey->longest_room.segment ? uma_stretch_of(survey->longest_room) : (uma_stretch_t){0};
    const uint64_t end = (uint64_t)fresh.first + fresh.pages;
    image->pool.next_page = end << 32 | fresh.first;
    image->slabs = kernels->slabs;
    image->pool.fresh_end = (uint32_t)end;
    image->pool.run_ceiling = UMA_RUN_BIAS + end;
    image->growth =
        (uma_growth_t){.limit = (uint32_t)growth_limit, .mailbox = kernels->device_mailbox};
}

/* The bins are sent only with a rebuilt directory. Otherwise their tickets go on from where they
 * were. */
static int send_image(const uma_arena_t *arena, bool with_bins)
{
    uma_heap_t *image = arena->gpu->kernels.image;
    const char *rest = with_bins ? (char *)image->bins : (char *)image->spans;
    const char *end = (char *)(uma_group(image, uma_max(image->group_count, 1) - 1) + 1);
    UMA_TRY(uma_send_image_part(arena, rest, (size_t)(end - rest)));
    return uma_send_image_part(arena, image, offsetof(uma_heap_t, bins));
}

static int send_tables(uma_arena_t *arena)
{
    UMA_EACH_SEGMENT (whole, arena) {
        uma_span_copy_t *copy = whole.segment->gpu;
        UMA_TRY(copy->awaited_grant ? uma_cuda.zero(copy->span.summaries, copy->span.table_bytes,
                                                    arena->gpu->streams.own)
                                    : 0);
        UMA_TRY(uma_send_summaries(whole.segment));
    }
    return uma_copy_records(arena, UMA_UPLOAD);
}

static void hand_authority_back(uma_arena_t *arena, const survey_t *survey)
{
    uma_kernels_t *kernels = &arena->gpu->kernels;
    UMA_EACH_SEGMENT (whole, arena) {
        uma_span_copy_t *copy = whole.segment->gpu;
        copy->awaited_grant = 0;
        copy->stale_groups_end = 0;
        copy->is_named = survey->pages[whole.segment->slot] != 0;
        uma_remove_from_sets(whole, UMA_FETCHED);
    }
    /* The turns start again, so no old answer may match a new request. */
    __atomic_store_n(&kernels->mailbox->request, 0, __ATOMIC_RELAXED);
    __atomic_store_n(&kernels->mailbox->answered, 0, __ATOMIC_RELAXED);
    __atomic_store_n(&kernels->mailbox->changed, 0, __ATOMIC_RELAXED);
    memset(kernels->counters, 0, sizeof *kernels->counters);
    kernels->upload_pending = false;
}

arena_status_t uma_upload_kernel_state(uma_arena_t *arena, size_t wanted_room, size_t growth_limit)
{
    uma_kernels_t *kernels = &arena->gpu->kernels;
    UMA_ASSERT(kernels->upload_pending);
    UMA_TRY(uma_size_directory(arena));
    arena_status_t status = ARENA_OK;
    survey_t survey = {0};
    take_survey(arena, &survey);
    /* If the upload fails half way, the device's tables may refer to any segment that has the
     * kernels' pages now or had them before. */
    UMA_EACH_SEGMENT (whole, arena)
        whole.segment->gpu->is_named |= survey.pages[whole.segment->slot] != 0;

    const uint32_t stripe_mask = uma_stripes_for(wanted_room) - 1;
    /* A segment with none of the kernels' pages may be released next, so no entry may point into
     * its tables. */
    const bool builds =
        survey.names_an_unused_segment || stripe_mask != kernels->image->stripes[0].stripe_mask ||
        kernels->directory.stale_pages * UMA_PAGES_PER_STALE_PAGE > survey.used_pages;
    if (builds) {
        kernels->directory.stale_pages = UMA_ALL_STALE;
        status = uma_build_directory(arena, stripe_mask);
    }
    compose_front(arena, &survey, stripe_mask, growth_limit);
    if (!status)
        status = uma_cuda_status(send_tables(arena), sending);
    if (!status)
        status = uma_cuda_status(send_image(arena, builds), sending);
    UMA_TRY(uma_finish_copies(arena, arena->gpu->streams.own, status));
    if (builds)
        kernels->directory.stale_pages = 0;
    hand_authority_back(arena, &survey);
    return ARENA_OK;
}
