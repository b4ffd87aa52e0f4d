/* Asking for a cache line ahead of its use. */
#ifndef UMA_PLATFORM_PREFETCH_H
#define UMA_PLATFORM_PREFETCH_H

/* Takes the line from other cores too. For x86-64 a compiler would only fetch it to read, unless
 * told of a newer processor, though the older ones just ignore the instruction. */
static inline void uma_prefetch_to_write(const void *address)
{
#if defined(__x86_64__)
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

#endif
