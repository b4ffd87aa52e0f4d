#include "base/options.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

/* A setting must read the same in every locale. glibc makes this one without allocating. */
static locale_t c_locale(void)
{
    return newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

/* What follows `word` at the start of the text, in any case; NULL if it is not there. */
static const char *after_word(const char *text, const char *word)
{
    return strncasecmp_l(text, word, strlen(word), c_locale()) == 0 ? text + strlen(word) : NULL;
}

static bool is_word(const char *text, const char *word)
{
    const char *rest = after_word(skip_blanks(text), word);
    return rest && !*skip_blanks(rest);
}

/* K, KB and KiB all mean 1024, as they do for memory in most tools. */
static bool parse_unit(const char *text, unsigned *shift)
{
    static const char prefixes[] = "kmgt";
    const char *prefix =
        *text ? strchr(prefixes, tolower_l((unsigned char)*text, c_locale())) : NULL;
    *shift = prefix ? 10 * (unsigned)(prefix - prefixes + 1) : 0;
    if (!prefix)
        return is_word(text, "") || is_word(text, "b") || is_word(text, "bytes");
    return is_word(text + 1, "") || is_word(text + 1, "b") || is_word(text + 1, "i") ||
           is_word(text + 1, "ib");
}

/* Sets one of the two results. */
static bool parse_size(const char *text, size_t *bytes, double *share)
{
    char *rest = NULL;
    const int saved_errno = errno;
    /* A long double holds every size_t exactly. */
    long double number = strtold_l(text, &rest, c_locale());
    errno = saved_errno;
    unsigned shift = 0;
    if (rest == text || !(number == 0 || number >= 1e-300L))
        return false;
    if (is_word(rest, "%")) {
        *share = (double)(number / 100);
        return number < 0x1p64L;
    }
    if (!parse_unit(skip_blanks(rest), &shift))
        return false;
    number *= (long double)((size_t)1 << shift);
    if (!(number < 0x1p64L))
        return false;
    *bytes = (size_t)number;
    return shift || number == (long double)*bytes;
}

size_t uma_share_of(double share, size_t whole)
{
    const double bytes = share * (double)whole;
    if (bytes >= 0x1p64)
        return SIZE_MAX;
    return bytes > 0 && bytes < 1 ? 1 : (size_t)bytes;
}

static const arena_backend_t backends[] = {ARENA_AUTO, ARENA_MANAGED, ARENA_MIRROR, ARENA_PINNED,
                                           ARENA_HOST};
static const char *const backend_names[] = {"auto", "managed", "mirror", "pinned", "host"};
enum { BACKENDS = sizeof backends / sizeof *backends };

static size_t backend_index(arena_backend_t backend)
{
    size_t i = 0;
    while (i < BACKENDS && backends[i] != backend)
        i++;
    return i;
}

const char *arena_backend_name(arena_backend_t backend)
{
    const size_t i = backend_index(backend);
    return i < BACKENDS ? backend_names[i] : "not a backend";
}

static bool parse_backend(const char *text, arena_backend_t *backend)
{
    const char *bare = after_word(skip_blanks(text), "arena_");
    for (size_t i = 0; i < BACKENDS; i++) {
        if (is_word(bare ? bare : text, backend_names[i])) {
            *backend = backends[i];
            return true;
        }
    }
    return false;
}

static bool parse_switch(const char *text, bool *on)
{
    static const char *const words[] = {"0",   "1",  "n", "y", "no",    "yes",
                                        "off", "on", "f", "t", "false", "true"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        if (is_word(text, words[i])) {
            *on = i % 2;
            return true;
        }
    }
    return false;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *skip_blanks(value) ? value : NULL;
}

static arena_status_t unreadable(const char *name, const char *expected)
{
    char value[64];
    uma_copy_printable(value, sizeof value, variable(name) ? variable(name) : "");
    return uma_fail(ARENA_ERR_INVALID, "cannot read %s=\"%s\": write %s, or unset it", name, value,
                    expected);
}

static arena_status_t read_size(const char *name, size_t *bytes, double *share)
{
    const char *value = *bytes ? NULL : variable(name);
    return !value || parse_size(value, bytes, share)
               ? ARENA_OK
               : unreadable(name, "a size such as 1048576, 512M, 1.5 GiB, 1e9 or 50%");
}

/* Each has a variable of its name. */
#define FLAG(name)                                                                                 \
    {                                                                                              \
        name, #name                                                                                \
    }
static const struct {
    unsigned bit;
    const char *name;
} flags[] = {FLAG(ARENA_DEBUG),       FLAG(ARENA_UNGUARDED), FLAG(ARENA_UNTRACKED),
             FLAG(ARENA_INCREMENTAL), FLAG(ARENA_UNZEROED),  FLAG(ARENA_SAVABLE)};
enum { FLAGS = sizeof flags / sizeof *flags };

static arena_status_t read_flags(unsigned *bits)
{
    for (size_t i = 0; i < FLAGS; i++) {
        const char *value = *bits & flags[i].bit ? NULL : variable(flags[i].name);
        bool on = false;
        if (value && !parse_switch(value, &on))
            return unreadable(flags[i].name, "1 or 0");
        if (on)
            *bits |= flags[i].bit;
    }
    return ARENA_OK;
}

static arena_status_t validate_options(const arena_options_t *options)
{
    unsigned unknown = options->flags;
    for (size_t i = 0; i < FLAGS; i++)
        unknown &= ~flags[i].bit;
    if (backend_index(options->backend) == BACKENDS)
        return uma_fail(ARENA_ERR_INVALID,
                        "options.backend is %#x, which is no backend: use ARENA_AUTO, "
                        "ARENA_MANAGED, ARENA_MIRROR, ARENA_PINNED or ARENA_HOST",
                        (unsigned)options->backend);
    if (unknown)
        return uma_fail(ARENA_ERR_INVALID,
                        "options.flags has the unknown flag bits %#x: use values of arena_flag_t, "
                        "such as ARENA_DEBUG",
                        unknown);
    for (size_t i = 0; i < sizeof options->spare / sizeof *options->spare; i++)
        if (options->spare[i])
            return uma_fail(ARENA_ERR_INVALID,
                            "options.spare[%zu] is not zero: start from arena_options_t o = {0}",
                            i);
    return ARENA_OK;
}

static arena_status_t complete_settings(arena_options_t *settings, uma_shares_t *shares)
{
    UMA_TRY(validate_options(settings));
    UMA_TRY(read_size("ARENA_MAX_BYTES", &settings->max_bytes, &shares->max_bytes));
    UMA_TRY(read_size("ARENA_KERNEL_BYTES", &settings->kernel_bytes, &shares->kernel_bytes));

    const char *backend = settings->backend ? NULL : variable("ARENA_BACKEND");
    if (backend && !parse_backend(backend, &settings->backend))
        return unreadable("ARENA_BACKEND", "auto, managed, mirror, pinned or host");
    return read_flags(&settings->flags);
}

/* No caller can get around a bad setting, so the failure is published at once. */
arena_status_t uma_read_settings(const arena_options_t *given, arena_options_t *settings,
                                 uma_shares_t *shares)
{
    *settings = given ? *given : (arena_options_t){0};
    *shares = (uma_shares_t){0};
    return uma_publish_failure(complete_settings(settings, shares));
}
