/* Two ways to deal with a step that gives a status or an error number, which is 0 for success. */
#ifndef UMA_PLATFORM_TRY_H
#define UMA_PLATFORM_TRY_H

/* Returns from the calling function if the step fails. For functions with nothing to undo. */
#define UMA_TRY(step)                                                                              \
    do {                                                                                           \
        const __typeof__(step) failure_of_step = (step);                                           \
        if (failure_of_step)                                                                       \
            return failure_of_step;                                                                \
    } while (0)

/* For a step of a clean-up, which no caller can repeat if it fails. */
#define UMA_TRY_TWICE(step) for (int tries_left = 2; tries_left-- && (step);)

#endif
