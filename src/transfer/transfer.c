#include "transfer/transfer.h"

/* Without concurrent access CUDA refuses hints about managed memory, and its refusal would
 * overwrite an error that the program has not yet read. */
const uma_transfer_t *uma_transfer_of(const uma_choice_t *choice)
{
    static const uma_transfer_t one_copy = {.what_travels = "nothing, as there is one copy"};
    static const uma_transfer_t by_the_driver = {
        .what_travels = "whatever the driver moves at a launch or a touch"};
    if (choice->backend->id == ARENA_MANAGED)
        return choice->gpu.concurrent ? &uma_managed_transfer : &by_the_driver;
    return choice->backend->id == ARENA_MIRROR ? &uma_mirror_transfer : &one_copy;
}
