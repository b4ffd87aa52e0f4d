#include "base/options.h"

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

bool uma_parse_bytes(const char *text, size_t *bytes)
{
    size_t whole = 0, numerator = 0, denominator = 1;
    text = skip_blanks(text);
    if (!is_digit(text[0]) && !(text[0] == '.' && is_digit(text[1])))
        return false;
    for (; is_digit(*text); text++)
        if (__builtin_mul_overflow(whole, 10, &whole) ||
            __builtin_add_overflow(whole, (size_t)(*text - '0'), &whole))
            return false;
    /* Six decimals times 2^40 still fit. */
    for (text += *text == '.'; is_digit(*text); text++) {
        if (denominator < 1000000) {
            numerator = numerator * 10 + (size_t)(*text - '0');
            denominator *= 10;
        }
    }
    unsigned shift = 0;
    if (!parse_unit(skip_blanks(text), &shift) || whole > SIZE_MAX >> shift ||
        (numerator && !shift))
        return false;
    *bytes = (whole << shift) + (numerator << shift) / denominator;
    return true;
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

bool uma_parse_backend(const char *text, arena_backend_t *backend)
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

bool uma_parse_switch(const char *text, bool *on)
{
    static const char *const words[] = {"0", "1", "no", "yes", "off", "on", "false", "true"};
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

static arena_status_t read_bytes(const char *name, size_t *bytes)
{
    const char *value = *bytes ? NULL : variable(name);
    return !value || uma_parse_bytes(value, bytes)
               ? ARENA_OK
               : unreadable(name, "a size such as 1048576, 512M or 1.5 GiB");
}

static arena_status_t validate_options(const arena_options_t *options)
{
    const unsigned unknown =
        options->flags & ~(unsigned)(ARENA_DEBUG | ARENA_UNGUARDED | ARENA_UNTRACKED);
    if (backend_index(options->backend) == BACKENDS)
        return uma_fail(ARENA_ERR_INVALID,
                        "options.backend is %#x, which is no backend: use ARENA_AUTO, "
                        "ARENA_MANAGED, ARENA_MIRROR, ARENA_PINNED or ARENA_HOST",
                        (unsigned)options->backend);
    if (unknown)
        return uma_fail(ARENA_ERR_INVALID,
                        "options.flags has the unknown flag bits %#x: use ARENA_DEBUG, "
                        "ARENA_UNGUARDED and ARENA_UNTRACKED",
                        unknown);
    for (size_t i = 0; i < sizeof options->spare / sizeof *options->spare; i++)
        if (options->spare[i])
            return uma_fail(ARENA_ERR_INVALID,
                            "options.spare[%zu] is not zero: start from arena_options_t o = {0}",
                            i);
    return ARENA_OK;
}

static arena_status_t complete_settings(arena_options_t *settings)
{
    arena_status_t status = validate_options(settings);
    if (!status)
        status = read_bytes("ARENA_MAX_BYTES", &settings->max_bytes);
    if (!status)
        status = read_bytes("ARENA_KERNEL_BYTES", &settings->kernel_bytes);
    if (status)
        return status;

    const char *backend = settings->backend ? NULL : variable("ARENA_BACKEND");
    if (backend && !uma_parse_backend(backend, &settings->backend))
        return unreadable("ARENA_BACKEND", "auto, managed, mirror, pinned or host");

    const char *debug = settings->flags & ARENA_DEBUG ? NULL : variable("ARENA_DEBUG");
    bool on = false;
    if (debug && !uma_parse_switch(debug, &on))
        return unreadable("ARENA_DEBUG", "1 or 0");
    if (on)
        settings->flags |= ARENA_DEBUG;
    return ARENA_OK;
}

/* No caller can get around a bad setting, so the failure is published at once. */
arena_status_t uma_read_settings(const arena_options_t *given, arena_options_t *settings)
{
    *settings = given ? *given : (arena_options_t){0};
    return uma_publish_failure(complete_settings(settings));
}
