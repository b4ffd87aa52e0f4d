#define _POSIX_C_SOURCE 200809L
#include "text.h"

#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* UTF-8 sorts like its code points, so a range of characters is a range of byte strings. */
static const struct {
    const char *first, *last;
    char replacement;
} MARKS[] = {
    {u8"\u2019", u8"\u2019", '\''}, /* the curly apostrophe */
    {u8"\u00a0", u8"\u00a9", ' '},  /* Latin-1's signs, leaving out its three letters */
    {u8"\u00ab", u8"\u00b4", ' '},
    {u8"\u00b6", u8"\u00b9", ' '},
    {u8"\u00bb", u8"\u00bf", ' '},
    {u8"\u2000", u8"\u2bff", ' '},         /* spaces, dashes, quotes and symbols */
    {u8"\u3000", u8"\u3003", ' '},         /* ideographic space and stops */
    {u8"\ufe00", u8"\ufe0f", ' '},         /* variation selectors */
    {u8"\ufeff", u8"\ufeff", ' '},         /* the byte order mark */
    {u8"\U0001f000", u8"\U0001faff", ' '}, /* emoji */
};

static bool is_ascii(char byte)
{
    return (unsigned char)byte < 0x80;
}

static bool starts_within(const char *text, const char *first, const char *last)
{
    const size_t length = strlen(first);
    return strncmp(text, first, length) >= 0 && strncmp(text, last, length) <= 0;
}

/* Stores what the character at `text` becomes, and returns how many bytes it took. */
static size_t fold_character(const char *text, char *folded)
{
    for (size_t i = 0; !is_ascii(*text) && i < sizeof MARKS / sizeof *MARKS; i++) {
        if (starts_within(text, MARKS[i].first, MARKS[i].last)) {
            *folded = MARKS[i].replacement;
            return strlen(MARKS[i].first);
        }
    }
    *folded = (char)tolower((unsigned char)*text);
    return 1;
}

static void fold(char *text)
{
    char *folded = text;
    while (*text)
        text += fold_character(text, folded++);
    *folded = '\0';
}

/* Returns NULL, or why it could not. Reading up to a NUL takes in a whole text file, or a pipe. */
static const char *read_whole(FILE *file, char **text)
{
    size_t capacity = 0;
    const ssize_t length = getdelim(text, &capacity, '\0', file);
    if (length > 0 && (*text)[length - 1] == '\0')
        return "it holds NUL bytes, as UTF-16 and binary files do; save it as UTF-8 text";
    if (!feof(file))
        return strerror(errno);
    if (length < 0) {
        free(*text);
        *text = strdup("");
    }
    return *text ? NULL : strerror(errno);
}

static size_t line_of(const char *text, const char *place)
{
    size_t line = 1;
    for (; text < place; text++)
        line += *text == '\n';
    return line;
}

/* Returns NULL, or why not. iconv stops at the first byte that is not UTF-8. */
static const char *require_utf8(char *text)
{
    static char problem[160];
    iconv_t decoder = iconv_open("UTF-8", "UTF-8");
    if ((intptr_t)decoder == -1)
        return strerror(errno);
    size_t left = strlen(text), space = left;
    char *next = text, *copy = malloc(space + 1), *end = copy;
    if (!copy)
        snprintf(problem, sizeof problem, "%s", strerror(errno));
    else if (iconv(decoder, &next, &left, &end, &space) == (size_t)-1)
        snprintf(problem, sizeof problem,
                 "line %zu is not UTF-8 (byte 0x%02x); save it as UTF-8 text, for example with "
                 "iconv -f WINDOWS-1252 -t UTF-8",
                 line_of(text, next), (unsigned char)*next);
    free(copy);
    iconv_close(decoder);
    return left > 0 ? problem : NULL;
}

/* Only a warning, since some languages have accented letters with no composed form. */
static void warn_of_decomposed_accents(const char *path, const char *text)
{
    const char *place = text;
    while (*place && (is_ascii(*place) || !starts_within(place, u8"\u0300", u8"\u036f")))
        place++;
    if (*place)
        fprintf(stderr,
                "spelling: warning: line %zu of %s has a decomposed accent, which does not match "
                "the composed letter; save both files in form NFC, for example with uconv -x nfc\n",
                line_of(text, place), path);
}

char *text_read(const char *path)
{
    char *text = NULL;
    FILE *file = fopen(path, "rb");
    const char *problem = file ? read_whole(file, &text) : strerror(errno);
    if (file)
        fclose(file);
    if (!problem && text)
        problem = require_utf8(text);
    if (problem || !text) {
        fprintf(stderr, "spelling: cannot read %s: %s\n", path, problem);
        free(text);
        return NULL;
    }
    warn_of_decomposed_accents(path, text);
    fold(text);
    return text;
}

static char *cut(char **cursor, char *start, char *end)
{
    *cursor = *end ? end + 1 : end;
    *end = '\0';
    return *start ? start : NULL;
}

char *text_next_entry(char **cursor)
{
    static const char SPACES[] = " \t\n\v\f\r";
    char *start = *cursor + strspn(*cursor, SPACES);
    return cut(cursor, start, start + strcspn(start, SPACES));
}

static bool is_word_byte(char byte)
{
    return !is_ascii(byte) || isalnum((unsigned char)byte);
}

char *text_next_word(char **cursor)
{
    char *word = NULL;
    do {
        char *start = *cursor;
        while (*start && !is_word_byte(*start))
            start++;
        char *end = start;
        while (is_word_byte(*end) || (*end == '\'' && is_word_byte(end[1])))
            end++;
        word = cut(cursor, start, end);
    } while (word && !word[strspn(word, "0123456789'")]);
    return word;
}
