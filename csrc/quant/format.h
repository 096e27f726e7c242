/* How a block type is described. Every one of them is
 *
 *     value = block.scale * sub.scale * (code - zero) + block.offset * sub.offset
 *
 * and says once, through a block_reader, where its codes and scales lie. The same few lines then
 * unpack one block along its length, or a block from each of LANES rows at once. */
#pragma once

#include "simd/simd.h"
#include "types.h"

/* A group's indices into a codebook, four or eight in each lane. Of each four, the first and third
 * are the halves of one vector's lanes, and the others those of the next. */
typedef struct {
    vu32 pairs[4];
} book_indices;

typedef enum {
    STORED_QUAD,   /* one block as stored; a read gives 16 adjacent codes in the first quad */
    STORED_VECTOR, /* the same, but a whole vector of them, for a type with runs that long */
    /* A panel, whose vector i holds the 32-bit word i of each of LANES rows. A read gives four
     * adjacent codes in each lane. */
    ACROSS_ROWS,
} block_layout;

/* It has no padding, or gcc copies it through memory and forgets what is constant. */
typedef struct {
    const char *at;
    block_layout layout;
    int lead; /* in a panel, so many first bytes lie apart, row after row; `at` has the rest */
    const char *lead_at;
    const book_indices *indices; /* of every group, if they were read early: see read_indices */
} block_reader;

typedef struct {
    vf32 scale, offset;
} block_scales;

/* The whole-number scales of four sub-blocks, as the signed bytes of each lane. */
typedef struct {
    vu32 scales, offsets;
} block_factors;

typedef struct {
    int type;
    int lead;      /* bytes of a leading scale that would leave the codes astride 32-bit words */
    int code_bits; /* 8: signed bytes; fewer: unsigned */
    int zero;
    int sub_block; /* elements that share their scales: 16 or 32 */
    bool has_offset;
    /* If not 0: the codes of each so many elements lie like the last, so many bytes on. */
    int period, period_bytes;
    int adjacent_codes; /* in a byte, for a type that uses read_adjacent */
    /* The codes from element `first` on: a multiple of 4 in a panel, otherwise of 16. */
    vu8 (*codes)(block_reader block, int first);
    /* In place of `codes`, where 32 are best made together: codes[i] has elements 4i to 4i + 3 of a
     * group in each lane. Outside a panel, lane j has group `group + j`: see read_group. */
    void (*group)(block_reader block, int group, vu8 codes[8]);
    void (*indices)(block_reader block, int group, vu32 *pairs); /* with `group` */
    block_scales (*scales)(block_reader block);
    /* A type with sub-block scales has one of these. */
    block_scales (*sub_scales)(block_reader block, int sub);
    block_factors (*factors)(block_reader block, int quad); /* from sub-block 4 * quad on */
} block_format;

/* The `size` bytes at `offset`, in the low end of each lane. In a panel they share a word. */
INLINE vu32 read_field(block_reader block, size_t offset, int size) {
    if (block.layout != ACROSS_ROWS) {
        uint32_t field = 0;
        memcpy(&field, block.at + offset, size);
        return (vu32)vi32_splat(field);
    }
    const size_t place = offset - block.lead;
    return (vu32)vu8_load(block.at + place / 4 * VEC_BYTES) >> place % 4 * 8;
}

enum { GROUPS_AT_ONCE = LANES < 8 ? LANES : 8 }; /* of a stored block of 256 */

/* Gives a codebook block of a panel its indices ahead of time. They are used one by one, and
 * loading parts of a vector that has only just been stored is slow. */
INLINE void read_indices(const block_format *format, block_reader *block, book_indices room[8]) {
    if (!format->indices || VEC_GATHERS_U16) return;
    UNROLL
    for (int group = 0; group < 8; group++) format->indices(*block, group, room[group].pairs);
    block->indices = room;
}

/* A field of which each group of 32 elements has one, `stride` bytes apart. */
INLINE vu32 read_group(block_reader block, size_t group, int offset, int stride, int size) {
    if (block.layout == ACROSS_ROWS) return read_field(block, offset + group * stride, size);
    vu32 fields = {0};
    UNROLL
    for (int i = 0; i < GROUPS_AT_ONCE; i++)
        fields[i] = read_field(block, offset + (group + i) * stride, size)[0];
    return fields;
}

INLINE vu32 read_byte(block_reader block, int offset) {
    if (block.lead == 1 && !offset) return (vu32)vi32_from_u8(vu8_load_quad(block.lead_at));
    return read_field(block, offset, 1) & 255;
}

INLINE vf32 read_f16(block_reader block, int offset) {
    if (block.lead == 2 && !offset) return vf32_load_f16(block.lead_at);
    if (block.layout == ACROSS_ROWS)
        return vf32_from_f16(vu16_from_u32(read_field(block, offset, 2)));
    uint16_t half;
    memcpy(&half, block.at + offset, 2);
    return vf32_from_f16(half + (vu16){0});
}

INLINE block_scales leading_scale(block_reader block) {
    return (block_scales){.scale = read_f16(block, 0)};
}

INLINE block_scales leading_scale_and_offset(block_reader block) {
    return (block_scales){read_f16(block, 0), read_f16(block, 2)};
}

/* Moves `count` bits of each byte from bit `from` to bit `to`, and clears the others. */
INLINE vu8 move_bits(vu32 bytes, int from, int count, int to) {
    const uint32_t mask = 0x01010101u * ((1u << count) - 1);
    if (!__builtin_constant_p(from)) return (vu8)(bytes >> from << to & mask << to);
    /* AVX2 can mask straight from memory, but not shift. */
    const bool masks_first = VEC_REGISTERS < 32 && count > 1;
    if (masks_first) bytes &= mask << from;
    bytes = from < to ? bytes << (to - from) : bytes >> (from - to);
    return (vu8)(masks_first ? bytes : bytes & mask << to);
}

/* Each byte of a lane becomes the byte of that lane which `pattern` names. */
INLINE vu8 pick_bytes(vu32 v, uint32_t pattern) {
    return vu8_shuffle((vu8)v, (vu8)((vu32)(vi32_iota() & 3) * 0x04040404 + pattern));
}

/* The signed bytes `low` and `high` of each lane, as its two halves. */
INLINE vi16 widen_bytes(vu32 bytes, int low, int high) {
    return (vi16)pick_bytes(bytes, low * 0x0101u + high * 0x01010000u) >> 8;
}

/* The bytes from `offset` on, one for each code. */
INLINE vu32 read_codes(block_reader block, size_t offset) {
    if (block.layout == STORED_VECTOR) return (vu32)vu8_load(block.at + offset);
    return block.layout == ACROSS_ROWS ? read_field(block, offset, 4)
                                       : (vu32)vu8_load_quad(block.at + offset);
}

/* Codes stored in `width` bits: a run of `run` bytes holds `run` codes in its lowest bits, the next
 * `run` in the bits above, and so on; then comes the next run. They land at bit `to`. */
INLINE vu8 read_runs(block_reader block, int offset, size_t first, int width, int run, int to) {
    const unsigned per_run = run * 8 / width;
    const vu32 bytes = read_codes(block, offset + first / per_run * run + first % run);
    return move_bits(bytes, first % per_run / run * width, width, to);
}

/* Codes of `width` bits that lie in order, 1 or 2. They land at bit `to`. In a panel, a read gives
 * one from each byte of a word, and the activations are put in that order instead. */
INLINE vu8 read_adjacent(block_reader block, int offset, int first, int width, int to) {
    const int per_word = 32 / width;
    const vu32 word = read_field(block, offset + first / per_word * 4, 4);
    if (block.layout == ACROSS_ROWS)
        return move_bits(word, first % per_word / 4 * width, width, to);
    const vu32 four =
        word >> (vu32)((first % per_word + (vi32_iota() & 3) * 4) * width) & ((1 << 4 * width) - 1);
    const vu32 two = four | four << (16 - 2 * width);
    return move_bits(two | two << (8 - width), 0, width, to);
}

INLINE vu32 swap_bits(vu32 v, uint32_t mask, int distance) {
    const vu32 differing = (v ^ v >> distance) & mask;
    return v ^ differing ^ differing << distance;
}

/* Bit 4 of 32 codes, stored as one 32-bit word. */
INLINE vu8 read_fifth_bits(block_reader block, int offset, int first) {
    const vu32 word = read_field(block, offset, 4);
    if (block.layout != ACROSS_ROWS) {
        const vu32 four_bits = word >> (vu32)(first + (vi32_iota() & 3) * 4) & 15;
        return (vu8)(four_bits * 0x02040810 & 0x10101010);
    }
    /* Code 4j + b moves to byte b, bit 4 (j % 2) + j / 2. */
    const vu32 by_byte = swap_bits(swap_bits(word, 0x0000CCCC, 14), 0x00AA00AA, 7);
    return move_bits(by_byte, (first & 4) + first / 8, 1, 4);
}

INLINE vf32 float_from_byte(vu32 bytes, int byte) {
    return vf32_from_i32((vi32)(bytes << (24 - 8 * byte)) >> 24);
}

/* The scales of sub-block `sub`, given the block's. */
INLINE block_scales scales_of(const block_format *format, block_reader block, block_scales scales,
                              int sub) {
    if (format->factors) {
        const block_factors four = format->factors(block, sub >> 2);
        return (block_scales){scales.scale * float_from_byte(four.scales, sub & 3),
                              scales.offset * float_from_byte(four.offsets, sub & 3)};
    }
    if (!format->sub_scales) return scales;
    const block_scales own = format->sub_scales(block, sub);
    return (block_scales){scales.scale * own.scale, scales.offset * own.offset};
}

/* The values of the 16 codes in the first quad of `stored`. */
INLINE void code_values(const block_format *format, vu8 stored, block_scales scales,
                        vf32 values[16 / LANES]) {
    const vu32 codes = (vu32)(stored - (uint8_t)format->zero);
    UNROLL
    for (int i = 0; i < 16 / LANES; i++) {
        const vu32 rest = i * LANES & 8 ? vu32_join_high(codes, codes) : codes;
        const vi8 next = i * LANES & 4 ? (vi8)((vu64)rest >> 32) : (vi8)rest;
        const vf32 code = vf32_from_i32(vi32_from_i8(next));
        values[i] =
            format->has_offset ? vf32_fma(code, scales.scale, scales.offset) : code * scales.scale;
    }
}

/* The 16 values of a stored block from element `first` on, for a type that has `codes`. */
INLINE void block_values(const block_format *format, const void *stored, int first,
                         vf32 values[16 / LANES]) {
    const block_reader block = {.at = stored};
    code_values(format, format->codes(block, first),
                scales_of(format, block, format->scales(block), first / format->sub_block), values);
}
