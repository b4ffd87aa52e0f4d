/* The service thread's pauses, for wake-ups of a given cost. */
#include "interface.h"
#include "settle/pace.h"

static long pause_after(uma_pace_t *pace, uma_outlook_t outlook, long wake_up_ns)
{
    for (int look = 0; look < 100; look++) {
        uma_next_pause(pace, outlook);
        uma_note_wake_up(pace, wake_up_ns);
    }
    return uma_next_pause(pace, outlook);
}

static void looking_takes_about_a_hundredth_of_a_core_at_most(void)
{
    uma_pace_t pace = {.pause_ns = UMA_USUAL_PAUSE_NS};
    assert_int_equal(pause_after(&pace, UMA_MAY_ASK, 7000), 1000000);
    assert_in_range(pause_after(&pace, UMA_MAY_ASK, 23000), 2290000, 2300000);
    assert_int_equal(pause_after(&pace, UMA_UNLIKELY_TO_ASK, 23000), 20000000);
    assert_int_equal(pause_after(&pace, UMA_MAY_ASK, 7000), 1000000);
}

static void a_kernel_is_heard_soon_however_dear_a_wake_up_is(void)
{
    uma_pace_t pace = {.pause_ns = UMA_USUAL_PAUSE_NS};
    assert_int_equal(pause_after(&pace, UMA_MAY_ASK, 1000000000), 4000000);
    assert_int_equal(uma_next_pause(&pace, UMA_JUST_ASKED), 20000);
    assert_int_equal(uma_next_pause(&pace, UMA_MAY_ASK), 22500);
}

static void an_unneeded_thread_ends_after_50_ms_however_long_its_pauses_are(void)
{
    for (long pause_ms = 1; pause_ms <= 4; pause_ms++) {
        uma_pace_t pace = {.pause_ns = pause_ms * 1000000};
        for (int trip = 0; trip < 2; trip++) {
            assert_false(uma_has_lingered(&pace, true));
            for (long slept_ms = pause_ms; slept_ms <= 50; slept_ms += pause_ms)
                assert_false(uma_has_lingered(&pace, false));
        }
        assert_true(uma_has_lingered(&pace, false));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(looking_takes_about_a_hundredth_of_a_core_at_most),
        TEST(a_kernel_is_heard_soon_however_dear_a_wake_up_is),
        TEST(an_unneeded_thread_ends_after_50_ms_however_long_its_pauses_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
