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

/* Four indices in each lane: the first and third in the halves of `even`, the others in `odd`. */
typedef struct {
    vu32 even, odd;
} book_indices;

/* Each index has a byte of `low`. Its higher bits start every `spacing` bits of `high`. */
INLINE book_indices join_indices(const codebook *book, vu32 low, vu32 high, int spacing) {
    const uint32_t mask = (book->size - 256) * 0x00010001u;
    high &= 0xFFFF;
    const vu32 even = high << 8 | high << (24 - 2 * spacing);
    const vu32 odd = high >> spacing << 8 | high >> spacing << (24 - 2 * spacing);
    return (book_indices){(low & 0x00FF00FF) | (even & mask),
                          (vu32)((vu16)low >> 8) | (odd & mask)};
}

/* Gives the cells of four entries, each in a byte of its own: 8 vectors, or 4 for entries of 4
 * elements. */
INLINE void read_cells(const codebook *book, book_indices indices, vu8 *cells) {
    const int bits = book->bits, to = book->place;
#if VEC_GATHERS_U16
    const vu16 pairs[] = {vu16_gather(book->entries, book->size, (vu16)indices.even),
                          vu16_gather(book->entries, book->size, (vu16)indices.odd)};
#else
    /* Loading the indices is cheaper than extracting them. A gather instruction would gain little,
     * and is very slow where microcode guards it. */
    uint16_t halves[2][2 * LANES];
    memcpy(halves[0], &indices.even, VEC_BYTES);
    memcpy(halves[1], &indices.odd, VEC_BYTES);
    __asm__("" : "+m"(halves));
#endif
    UNROLL
    for (int i = 0; i < 4; i++) {
#if VEC_GATHERS_U16
        /* Two copies of the entry, the first shifted so that their cells line up. */
        const vu16 twice = (vu16)pick_bytes((vu32)pairs[i % 2], i < 2 ? 0x01000100 : 0x03020302);
        const vu32 entry = (vu32)(twice * (vu16)vi32_splat(1 << 16 | 1 << bits));
        *cells++ = move_bits(entry, bits, bits, to);
#else
        vu32 entry = (vu32)vi32_load_splat(book->entries + halves[i % 2][i / 2]);
        UNROLL
        for (int lane = 1; lane < LANES; lane++)
            entry = vu32_load_lane(entry, book->entries + halves[i % 2][2 * lane + i / 2], lane);
        *cells++ = bits == 2 ? move_bits(entry, to, 2, to) : (vu8)entry;
#endif
        if (bits == 2) *cells++ = move_bits(entry, 6, 2, to);
    }
}

/* Turns the cells of 32 elements into codes. A set bit of `signs` makes its element negative. */
INLINE void apply_signs(const codebook *book, vu32 signs, vu8 cells[8]) {
    UNROLL
    for (int step = 0; step < 8; step++) {
        const vu8 bits = (vu8)vi32_splat(step % 2 ? 0x80402010 : 0x08040201);
        const vu8 negative = (vu8)((pick_bytes(signs, step / 2 * 0x01010101) & bits) == bits);
        cells[step] = vu8_lookup(book->levels, cells[step] - negative);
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
