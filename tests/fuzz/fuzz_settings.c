/* An input's first byte picks a variable, and the rest is its value. It must be refused with a
 * message fit to print, or read as what a second, naive reading finds in it. */
#include <ctype.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/options.h"
#include "base/text.h"
#include "fake_cuda/fake_cuda.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { MAX_TEXT = 200 };

typedef enum { MAX_BYTES, KERNEL_BYTES, BACKEND, DEBUG, VARIABLES } variable_t;

static const char *const names[] = {"ARENA_MAX_BYTES", "ARENA_KERNEL_BYTES", "ARENA_BACKEND",
                                    "ARENA_DEBUG"};

static uma_shares_t shares; /* of the latest reading */

#define require(condition) ((condition) ? (void)0 : give_up(#condition))

static _Noreturn void give_up(const char *condition)
{
    fprintf(stderr, "this is false: %s\n%s\n", condition, arena_last_error());
    abort();
}

/* setenv would keep every value for ever. */
static arena_status_t read_with(variable_t variable, const char *text, arena_options_t *settings)
{
    static char assignment[MAX_TEXT + 64];
    for (size_t i = 0; i < VARIABLES; i++)
        unsetenv(names[i]);
    snprintf(assignment, sizeof assignment, "%s=%s", names[variable], text);
    putenv(assignment);
    return uma_read_settings(NULL, settings, &shares);
}

static bool are_alike(const arena_options_t *a, const arena_options_t *b)
{
    return a->max_bytes == b->max_bytes && a->kernel_bytes == b->kernel_bytes &&
           a->backend == b->backend && a->flags == b->flags;
}

static void check_message(variable_t variable)
{
    const char *message = arena_last_error();
    require(strstr(message, names[variable]) != NULL);
    for (; *message; message++)
        require(!iscntrl((unsigned char)*message));
}

static void check_size(const char *text, size_t bytes, double share)
{
    char *rest = NULL;
    const long double number = strtold(text, &rest);
    while (isspace((unsigned char)*rest))
        rest++;
    if (*rest == '%') {
        require(!bytes && share >= number / 100.001 && share <= number / 99.999);
        return;
    }
    static const char prefixes[] = "kmgt";
    const char *prefix = *rest ? strchr(prefixes, tolower((unsigned char)*rest)) : NULL;
    const long double unit =
        (long double)((size_t)1 << (prefix ? 10 * (prefix - prefixes + 1) : 0));
    const long double error = number * unit - (long double)bytes;
    require(share == 0 && number >= 0 && error > -2 - number * unit / 1e15 &&
            error < 2 + number * unit / 1e15);
}

static void check_meaning(variable_t variable, const char *text, const arena_options_t *settings)
{
    arena_options_t expected = {0};
    if (variable == MAX_BYTES) {
        check_size(text, expected.max_bytes = settings->max_bytes, shares.max_bytes);
    } else if (variable == KERNEL_BYTES) {
        check_size(text, expected.kernel_bytes = settings->kernel_bytes, shares.kernel_bytes);
    } else if (variable == BACKEND) {
        expected.backend = settings->backend;
        require(!text[strspn(text, " \t\n\v\f\r")] ||
                strcasestr(text, arena_backend_name(expected.backend)));
    } else if (strpbrk(text, "1yYtT") || strcasestr(text, "on")) {
        expected.flags = ARENA_DEBUG;
    }
    require(are_alike(settings, &expected));
}

static void check_that_case_and_blanks_do_not_matter(variable_t variable, const char *text,
                                                     arena_status_t status,
                                                     const arena_options_t *settings)
{
    char shouted[MAX_TEXT + 8];
    arena_options_t again;
    snprintf(shouted, sizeof shouted, " %s\t\n", text);
    for (char *c = shouted; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    require(read_with(variable, shouted, &again) == status);
    require(status || are_alike(settings, &again));
}

static void check_that_the_program_has_the_last_word(void)
{
    const arena_options_t given = {
        .backend = ARENA_HOST, .max_bytes = 2, .kernel_bytes = 1, .flags = ARENA_DEBUG};
    arena_options_t settings;
    require(uma_read_settings(&given, &settings, &shares) == ARENA_OK &&
            are_alike(&given, &settings));
}

static void check_creation(variable_t variable, arena_status_t status)
{
    arena_t *arena = arena_create(NULL);
    require(!arena || !status);
    if (status)
        require(errno == EINVAL);
    if (!arena && errno != ENOTSUP)
        check_message(variable);
    if (arena)
        require(arena_check(arena) == ARENA_OK);
    arena_destroy(arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool has_started;
    if (!has_started)
        fake_reset(FAKE_NO_DRIVER);
    has_started = true;
    if (!size || size > MAX_TEXT)
        return 0;
    const variable_t variable = data[0] % VARIABLES;
    char text[MAX_TEXT] = {0};
    memcpy(text, data + 1, size - 1);

    arena_options_t settings;
    const arena_status_t status = read_with(variable, text, &settings);
    require(status == ARENA_OK || status == ARENA_ERR_INVALID);
    if (status)
        check_message(variable);
    else
        check_meaning(variable, text, &settings);
    check_creation(variable, status);
    check_that_the_program_has_the_last_word();
    check_that_case_and_blanks_do_not_matter(variable, text, status, &settings);
    return 0;
}
