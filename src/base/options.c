#include "base/options.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

/* <ctype.h> and strtod depend on the locale, and a setting must not. */
static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static int lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

/* What follows `word` at the start of the text, in any case; NULL if it is not there. */
static const char *after_word(const char *text, const char *word)
{
    for (; *word; text++, word++)
        if (lower(*text) != *word)
            return NULL;
    return text;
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
    const char *prefix = *text ? strchr(prefixes, lower(*text)) : NULL;
    *shift = prefix ? 10 * (unsigned)(prefix - prefixes + 1) : 0;
    if (!prefix)
        return is_word(text, "") || is_word(text, "b") || is_word(text, "bytes");
    return is_word(text + 1, "") || is_word(text + 1, "b") || is_word(text + 1, "i") ||
           is_word(text + 1, "ib");
}

/* Reads "12", "1.5", ".5" or "1.5e9", and returns what follows; NULL if there is no such number. A
 * long double holds every size_t exactly, and scaling last keeps "1.1e9" whole. */
static const char *parse_number(const char *text, long double *number)
{
    if (!is_digit(text[0]) && !(text[0] == '.' && is_digit(text[1])))
        return NULL;
    long double digits = 0, power = 1;
    long exponent = 0;
    for (; is_digit(*text); text++)
        digits = digits * 10 + (*text - '0');
    for (text += *text == '.'; is_digit(*text); text++, exponent--)
        digits = digits * 10 + (*text - '0');
    if (lower(*text) == 'e') {
        const int sign = text[1] == '-' ? -1 : 1;
        text += 1 + (text[1] == '-' || text[1] == '+');
        const size_t length = strspn(text, "0123456789");
        if (length < 1 || length > 2)
            return NULL;
        exponent += sign * strtol(text, NULL, 10);
        text += length;
    }
    for (long i = 0; i < labs(exponent); i++)
        power *= 10;
    *number = exponent < 0 ? digits / power : digits * power;
    return text;
}

/* Sets one of the two results. */
static bool parse_size(const char *text, size_t *bytes, double *share)
{
    long double number = 0;
    unsigned shift = 0;
    text = parse_number(skip_blanks(text), &number);
    if (text && is_word(text, "%")) {
        *share = (double)(number / 100);
        return number < 0x1p64L;
    }
    if (!text || !parse_unit(skip_blanks(text), &shift))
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
} flags[] = {FLAG(ARENA_DEBUG), FLAG(ARENA_UNGUARDED), FLAG(ARENA_UNTRACKED),
             FLAG(ARENA_INCREMENTAL), FLAG(ARENA_UNZEROED)};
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
    arena_status_t status = validate_options(settings);
    if (!status)
        status = read_size("ARENA_MAX_BYTES", &settings->max_bytes, &shares->max_bytes);
    if (!status)
        status = read_size("ARENA_KERNEL_BYTES", &settings->kernel_bytes, &shares->kernel_bytes);
    if (status)
        return status;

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
