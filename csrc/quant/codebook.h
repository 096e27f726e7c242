/* Types whose blocks hold indices into a codebook, an entry of which stands for 8 or 4 elements. */
#pragma once

#include "quant/format.h"

/* An entry has a cell for each element. */
#if VEC_GATHERS_U16
/* The cells of the even elements fill the low byte, and those of the odd ones the high byte. */
typedef uint16_t book_entry;
#else
/* Byte i has element i's cell at the book's `place`, and any element 4 + i's in its top two bits.
 */
typedef uint32_t book_entry;
#endif

typedef struct {
    const book_entry *entries;
    int size;
    int bits, place; /* a cell's, and the bit of its byte at which it is wanted */
    /* The code for a cell, in the top of four bits, and a sign, in the lowest. */
    uint8_t levels[16];
} codebook;

/* Each index has a byte of `low`. Its higher bits start every `spacing` bits of `high`. */
INLINE void join_indices(const codebook *book, vu32 low, vu32 high, int spacing, vu32 pairs[2]) {
    const uint32_t mask = (book->size - 256) * 0x00010001u;
    high &= 0xFFFF;
    const vu32 even = high << 8 | high << (24 - 2 * spacing);
    const vu32 odd = high >> spacing << 8 | high >> spacing << (24 - 2 * spacing);
    pairs[0] = (low & 0x00FF00FF) | (even & mask);
    pairs[1] = (vu32)((vu16)low >> 8) | (odd & mask);
}

#if VEC_GATHERS_U16
/* The entries that the two halves of each lane name. */
INLINE void look_up(const codebook *book, const vu32 *indices, vu32 entries[2]) {
    const vu32 both = (vu32)vu16_gather(book->entries, book->size, (vu16)*indices);
    UNROLL
    for (int i = 0; i < 2; i++) {
        /* Two copies of the entry, the first shifted so that their cells line up. */
        const vu16 twice = (vu16)pick_bytes(both, i ? 0x03020302 : 0x01000100);
        entries[i] = (vu32)(twice * (vu16)vi32_splat(1 << 16 | 1 << book->bits));
    }
}
#else
/* Loading the indices is cheaper than extracting them. A gather instruction takes twice as long on
 * AMD's CPUs, and far longer where microcode guards it. */
INLINE void look_up(const codebook *book, const vu32 *indices, vu32 entries[2]) {
    const book_entry *table = book->entries;
    const uint32_t *pairs = (const uint32_t *)indices;
    __asm__("" : "+r"(pairs) : "m"(*indices));
    UNROLL
    for (int lane = 0; lane < LANES; lane++) {
        size_t pair = pairs[lane];
        UNROLL
        for (int i = 0; i < 2; i++, pair >>= 16) {
            __asm__("" : "+r"(pair)); /* or it is copied, or loaded twice */
            const book_entry *entry = table + (i ? pair : (uint16_t)pair);
            entries[i] =
                lane ? vu32_load_lane(entries[i], entry, lane) : (vu32)vi32_load_splat(entry);
        }
    }
}
#endif

/* Turns the cells of elements 4 * step on into codes. A set bit of `signs` makes its element
 * negative. */
INLINE vu8 apply_signs(const codebook *book, vu32 signs, int step, vu8 cells) {
    const vu8 bits = (vu8)vi32_splat(step % 2 ? 0x80402010 : 0x08040201);
    const vu8 negative = (vu8)((pick_bytes(signs, step / 2 * 0x01010101) & bits) == bits);
    return vu8_lookup(book->levels, cells - negative);
}

/* Gives the codes of a group, or without `signs` its cells. Look-ups and arithmetic take turns,
 * since they keep different parts of the CPU busy. */
INLINE void read_entries(const codebook *book, block_reader block, int group,
                         void indices(block_reader, int, vu32 *), const vu32 *signs, vu8 codes[8]) {
    const int bits = book->bits, to = book->place, steps = bits == 2 ? 2 : 1; /* of an entry */
    book_indices now;
    if (!block.indices) indices(block, group, now.pairs);
    const vu32 *pairs = block.indices ? block.indices[group].pairs : now.pairs;
    UNROLL
    for (int pair = 0; pair < 4 / steps; pair++) {
        vu32 entries[2];
        look_up(book, pairs + pair, entries);
        UNROLL
        for (int i = 0; i < 2 * steps; i++) {
            const int half = i / steps,
                      step = (pair / 2 * 4 + pair % 2 + 2 * half) * steps + i % steps;
            const vu8 cells = i % steps         ? move_bits(entries[half], 6, 2, to)
                              : VEC_GATHERS_U16 ? move_bits(entries[half], bits, bits, to)
                              : bits == 2       ? move_bits(entries[half], to, 2, to)
                                                : (vu8)entries[half];
            codes[step] = signs ? apply_signs(book, *signs, step, cells) : cells;
        }
    }
}

/* Completes bytes of seven signs with an eighth, which makes their number even. */
INLINE vu32 with_parity(vu32 sevens) {
    static const uint8_t odd[16] = {0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0};
    return sevens | (vu32)vu8_lookup(odd, (vu8)((sevens ^ sevens >> 4) & 0x0F0F0F0F));
}

/* The 32 signs that the low 28 bits of a word hold. */
INLINE vu32 signs_from_sevens(vu32 word) {
    const vu32 halves = (word & 0x3FFF) | (word << 2 & 0x3FFF0000);
    return with_parity((halves & 0x007F007F) | (halves << 1 & 0x7F007F00));
}

/* Sub-block scales are odd multiples of a unit. */
INLINE block_scales odd_scale(vu32 stored, float unit) {
    return (block_scales){
        .scale = vf32_fma(vf32_from_i32((vi32)stored), vf32_splat(2 * unit), vf32_splat(unit))};
}

INLINE vu32 read_nibble(block_reader block, int offset, unsigned index) {
    return read_field(block, offset + index / 2, 1) >> index % 2 * 4 & 15;
}
