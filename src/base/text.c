#include "base/text.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

uma_figure_t uma_bytes_figure(size_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    unsigned unit = 0;
    while (bytes >> (10 * unit) >= 1024)
        unit++;
    const size_t one = (size_t)1 << (10 * unit);
    const size_t tenths = bytes / one * 10 + (bytes % one * 10 + one - 1) / one;
    uma_figure_t figure;
    if (tenths % 10 && tenths < 1000)
        snprintf(figure.text, sizeof figure.text, "%zu.%zu %s", tenths / 10, tenths % 10,
                 units[unit]);
    else
        snprintf(figure.text, sizeof figure.text, "%zu %s", (tenths + 9) / 10,
                 bytes == 1 ? "byte" : units[unit]);
    return figure;
}

uma_figure_t uma_count_figure(size_t count)
{
    char digits[24];
    const int length = snprintf(digits, sizeof digits, "%zu", count);
    uma_figure_t figure = {{0}};
    for (int from = 0, to = 0; from < length; from++) {
        if (from && (length - from) % 3 == 0)
            figure.text[to++] = ',';
        figure.text[to++] = digits[from];
    }
    return figure;
}

/* The length of the UTF-8 character here; 0 if it is malformed, a control, or one that XML forbids.
 */
static size_t printable_length(const unsigned char *text)
{
    static const uint32_t smallest[] = {0, 0x20, 0xA0, 0x800, 0x10000};
    const size_t length = *text < 0x80 ? 1 : (size_t)__builtin_clz(~((uint32_t)*text << 24));
    if (length > 4 || (*text & 0xC0) == 0x80 || *text == 0x7F)
        return 0;
    uint32_t code = length == 1 ? *text : *text & (0x7Fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3Fu);
    }
    const bool forbidden = code >> 11 == 0xD800 >> 11 || code >> 1 == 0xFFFE >> 1;
    return code >= smallest[length] && code <= 0x10FFFF && !forbidden ? length : 0;
}

void uma_copy_printable(char *copy, size_t capacity, const char *text)
{
    size_t done = 0;
    while (text[done]) {
        const size_t length = printable_length((const unsigned char *)text + done);
        const size_t step = length ? length : 1;
        if (done + step >= capacity)
            break;
        memcpy(copy + done, length ? text + done : "?", step);
        done += step;
    }
    copy[done] = '\0';
}
