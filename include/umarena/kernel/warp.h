/* Small tools for lanes that work together, and for bits. */
#ifndef UMARENA_KERNEL_WARP_H
#define UMARENA_KERNEL_WARP_H

#include "sizes.h"

/* How often a lane looks for another's result before it goes its own way. */
enum { UMA_K_POLLS = 4096 };

/* The lanes that have the same key as this one. */
UMA_K_FAST uint32_t uma_k_peers(uint32_t lanes, uint64_t key)
{
#ifdef UMA_K_HAS_MATCH
    return uma_k_match(lanes, (uint32_t)key) & uma_k_match(lanes, (uint32_t)(key >> 32));
#else
    const uint32_t low = (uint32_t)key, high = (uint32_t)(key >> 32);
    uint32_t peers = 0;
    for (uint32_t rest = lanes; rest;) {
        const uint32_t first = uma_k_lowest_bit(rest);
        const int same_low = uma_k_shuffle(lanes, low, first) == low;
        const int same_high = uma_k_shuffle(lanes, high, first) == high;
        const uint32_t group = uma_k_ballot(lanes, same_low && same_high);
        if (same_low && same_high)
            peers = group;
        rest &= ~group;
    }
    return peers;
#endif
}

/* How many of the lanes come before this one. The lane of rank 0 acts for the others. */
UMA_K_FAST uint32_t uma_k_rank(uint32_t lanes)
{
    return uma_k_count_bits(lanes & ((1u << uma_k_lane()) - 1));
}

UMA_K_FAST uint64_t uma_k_shuffle64(uint32_t lanes, uint64_t value, uint32_t from_lane)
{
    const uint32_t low = uma_k_shuffle(lanes, (uint32_t)value, from_lane);
    return (uint64_t)uma_k_shuffle(lanes, (uint32_t)(value >> 32), from_lane) << 32 | low;
}

/* Spread evenly over 32 bits. Lanes that call together with one `salt` get one number. */
UMA_K_FAST uint32_t uma_k_random(uint32_t salt)
{
    uint32_t value = (uma_k_chance() + salt * 0x632BE5ABu) * 0x9E3779B1u;
    value = (value ^ value >> 15) * 0x85EBCA77u;
    return value ^ value >> 13;
}

/* A number for each 2^sharing neighbouring threads. Multiples of the golden ratio lie far more
 * evenly than random numbers, so threads that choose by them at one time seldom choose alike. They
 * all move on every 32 microseconds, or a thread would keep to one choice. */
UMA_K_FAST uint32_t uma_k_spread(uint32_t sharing)
{
    const uint32_t warp = uma_k_thread_block() * uma_k_warps_in_block() + uma_k_warp();
    return ((warp * 32 + uma_k_lane()) >> sharing) * 0x9E3779B9u +
           uma_k_microseconds() / 32 * 0x632BE5ABu;
}

/* The place of the set bit that has `rank` others below it. */
UMA_K_FAST uint32_t uma_k_nth_bit(uint32_t bits, uint32_t rank)
{
    uint32_t place = 0;
    for (uint32_t width = 16; width; width /= 2) {
        const uint32_t below = uma_k_count_bits(bits >> place & ((1u << width) - 1));
        if (rank >= below) {
            rank -= below;
            place += width;
        }
    }
    return place;
}

UMA_K_FAST uint32_t uma_k_nth_bit64(uint64_t bits, uint32_t rank)
{
    const uint32_t low = uma_k_count_bits((uint32_t)bits);
    const int is_high = rank >= low;
    return (is_high ? 32 : 0) +
           uma_k_nth_bit((uint32_t)(is_high ? bits >> 32 : bits), is_high ? rank - low : rank);
}

UMA_K_FAST uint64_t uma_k_bit64(uint32_t number)
{
    return (uint64_t)1 << number % 64;
}

/* The numbers from `first` up to `end` that share the word of `first`, as bits. */
UMA_K_FAST uint64_t uma_k_bits_between(uint32_t first, uint32_t end)
{
    return (end > (first | 63) ? 0 : uma_k_bit64(end)) - uma_k_bit64(first);
}

#endif
