#include "host/classes.h"

#include <pthread.h>

uma_class_t uma_classes[UMA_HOST_CLASSES];
uint8_t uma_class_of_grains[UMA_MAX_SMALL / UMA_GRAIN + 1];
uint8_t uma_class_of_steps[UMA_LONGEST_CLASSED_RUN * UMA_PAGE_BYTES / UMA_STEP + 1];

static uint8_t class_for(size_t bytes)
{
    const uint32_t slab_class = uma_slab_class_of(bytes);
    return (uint8_t)(slab_class < UMA_SLAB_CLASSES ? UMA_FIRST_SLAB_CLASS + slab_class
                                                   : uma_plain_class_of(bytes));
}

static uma_start_test_t start_test_for(uint32_t bytes)
{
    const uint32_t multiplier = (uint32_t)(((uint64_t)1 << 32) / bytes) + 1;
    const uint32_t excess = multiplier * bytes;
    return (uma_start_test_t){multiplier, UMA_PAGE_BYTES / bytes * excess};
}

static uma_class_t class_with(uint32_t bytes, uint32_t pages)
{
    const bool is_small = pages == 1 && bytes <= UMA_MAX_SMALL;
    return (uma_class_t){bytes, (uint16_t)(pages * UMA_PAGE_BYTES / bytes), (uint16_t)pages,
                         start_test_for(is_small ? bytes : UMA_SLAB_ALIGNMENT)};
}

static void fill_tables(void)
{
    for (uint32_t i = 0; i < UMA_CLASSES; i++)
        uma_classes[i] = class_with(uma_class_bytes(i), 1);
    for (uint32_t i = 0; i < UMA_SLAB_CLASSES; i++)
        uma_classes[UMA_FIRST_SLAB_CLASS + i] =
            class_with(uma_slab_block_bytes(i), uma_slab_pages(i));
    for (uint32_t pages = 1; pages <= UMA_LONGEST_CLASSED_RUN; pages++)
        uma_classes[UMA_FIRST_RUN_CLASS - 1 + pages] = class_with(pages << UMA_PAGE_SHIFT, pages);
    for (size_t grains = 0; grains < sizeof uma_class_of_grains; grains++)
        uma_class_of_grains[grains] = class_for(grains * UMA_GRAIN);
    for (size_t steps = 0; steps < sizeof uma_class_of_steps; steps++)
        uma_class_of_steps[steps] = class_for(steps * UMA_STEP);
}

void uma_prepare_classes(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
}
