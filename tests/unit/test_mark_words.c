/* Whole words of marks, beside the same frees done one at a time. */
#include "interface.h"
#include "settle/mark_words.h"

enum { WORDS = UMA_PAGE_BYTES / UMA_GRAIN / 64 };

static uma_record_t full_page(uint32_t size_class)
{
    const uint32_t blocks = uma_class_blocks(size_class);
    uma_record_t record = {.state = uma_small_state(0, size_class, 0) + blocks};
    for (uint32_t slot = 0; slot < blocks; slot++)
        record.bits[slot / 32] |= 1u << slot % 32;
    return record;
}

static bool free_one(uma_record_t *record, uint32_t grain)
{
    const uint32_t grains = uma_class_bytes(uma_state_class(record->state)) / UMA_GRAIN;
    const uint32_t slot = grain / grains, bit = 1u << slot % 32;
    if (grain % grains || !(record->bits[slot / 32] & bit))
        return false;
    record->bits[slot / 32] ^= bit;
    record->state--;
    return true;
}

/* Returns whether the marks were good. */
static bool compare(uma_record_t *record, uint32_t word, uint64_t marks)
{
    uma_record_t expected = *record;
    bool is_good = true;
    for (uint32_t bit = 0; bit < 64; bit++)
        if (marks >> bit & 1 && !free_one(&expected, word * 64 + bit))
            is_good = false;
    if (!is_good)
        expected = *record;
    const uma_spacing_t spacing = uma_spacing_of(uma_state_class(record->state));
    assert_int_equal(uma_free_marked_blocks(record, spacing, word, marks), is_good);
    assert_memory_equal(record, &expected, sizeof expected);
    return is_good;
}

static uint64_t starts_in(uint32_t size_class, uint32_t word)
{
    uma_record_t record = full_page(size_class);
    uint64_t starts = 0;
    for (uint32_t bit = 0; bit < 64; bit++)
        starts |= (uint64_t)free_one(&record, word * 64 + bit) << bit;
    return starts;
}

static void any_share_of_the_blocks_is_freed_once(void)
{
    static const uint64_t shares[] = {UINT64_MAX,         UINT64_MAX - 1,     UINT64_MAX / 2,
                                      0xF7EFDFBF7EFDFBF7, 0x5555555555555555, 0x8040201008040201};
    for (uint32_t size_class = 0; size_class < UMA_CLASSES; size_class++)
        for (size_t i = 0; i < LENGTH(shares); i++) {
            uma_record_t record = full_page(size_class);
            for (uint32_t word = 0; word < WORDS; word++) {
                const uint64_t starts = starts_in(size_class, word), first = starts & shares[i];
                if (first) {
                    assert_true(compare(&record, word, first));
                    assert_false(compare(&record, word, starts));
                }
                if (first != starts)
                    assert_true(compare(&record, word, starts ^ first));
            }
            assert_int_equal(uma_claims(record.state), 0);
        }
}

static void a_mark_where_no_block_starts_changes_nothing(void)
{
    for (uint32_t size_class = 0; size_class < UMA_CLASSES; size_class++) {
        uma_record_t record = full_page(size_class);
        for (uint32_t word = 0; word < WORDS; word++) {
            const uint64_t starts = starts_in(size_class, word);
            for (uint64_t rest = ~starts; rest; rest &= rest - 1) {
                assert_false(compare(&record, word, rest & -rest));
                assert_false(compare(&record, word, starts | (rest & -rest)));
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(any_share_of_the_blocks_is_freed_once),
        TEST(a_mark_where_no_block_starts_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
