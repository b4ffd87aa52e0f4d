/* Invariants are verified in builds with UMARENA_ASSERTIONS, which the tests use. In any other
 * build a condition is compiled but never evaluated. */
#ifndef UMA_BASE_ASSERTIONS_H
#define UMA_BASE_ASSERTIONS_H

#ifdef UMARENA_ASSERTIONS
#define UMA_ASSERTS 1
#else
#define UMA_ASSERTS 0
#endif

_Noreturn void uma_assertion_failed(const char *condition, const char *file, int line);

#define UMA_ASSERT(condition)                                                                      \
    (!UMA_ASSERTS || (condition) ? (void)0 : uma_assertion_failed(#condition, __FILE__, __LINE__))

#endif
