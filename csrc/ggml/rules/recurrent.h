#pragma once

#include <stdatomic.h>

#include "ggml/rules/rule.h"
#include "runtime/tensor.h"

/* Gives a contiguous source other axes, if it has as many elements. */
static bool regroup(const translation *t, int position, int rank, const int64_t *ne) {
    const sim_tensor *x = t->node->src[position];
    if (!x || !is_contiguous(x)) return false;
    const sim_tensor regrouped = dense_part(*x, 0, rank, ne);
    if (tensor_count(&regrouped, 0) != tensor_count(x, 0)) return false;
    set_source(t, position, regrouped);
    return true;
}

/* ggml's one result holds the outputs, and then `slots` states of each sequence, of which it writes
 * no more than there are tokens. */
static bool split_result(const translation *t, int values, int state, int64_t slots) {
    if (!t->node->src[values] || !t->node->src[state]) return false;
    const sim_tensor whole = t->dst[0];
    const int64_t *v = t->src[values].ne, *s = t->src[state].ne;
    const int64_t outputs = tensor_count(&t->src[values], 0);
    if (!is_contiguous(&whole) ||
        tensor_count(&whole, 0) != outputs + slots * s[0] * s[1] * s[2] * v[3])
        return false;
    set_output(t, 0, dense_part(whole, 0, SHAPE(v[0], v[1], v[2], v[3])));
    set_output(t, 1,
               dense_part(whole, outputs, SHAPE(s[0], s[1], s[2], min64(slots, v[2]) * v[3])));
    return true;
}

/* Before word 0 counted the snapshots, there was one. */
static bool split_snapshots(const translation *t, int values, int state) {
    const int64_t slots = max64(1, t->op->words[0]);
    return set_param(t, "snapshots", (double)slots) && split_result(t, values, state, slots);
}

/* The delta net's state was transposed between ggml 0.9.7, when it came, and 0.9.8. */
static bool state_may_be_by_key(void) {
    static _Atomic int known; /* 1 for no, 2 for yes */
    if (!known) {
        const char *(*version)(void) = (const char *(*)(void))host_symbol("ggml_version");
        known = 1 + (!version || !strcmp(version(), "0.9.7"));
    }
    return known == 2;
}

/* From 0.12 to 0.14 the state was (size * size * heads, snapshots, sequences), and the snapshots
 * came oldest first. Those with more than one have too many elements, and are declined. */
static bool delta_net(const translation *t) {
    enum { VALUES = 2, STATE = 5 };
    if (!t->node->src[VALUES] || (!t->op->words[0] && state_may_be_by_key())) return false;
    if (t->node->src[STATE + 1]) return false; /* the core's ids, which ggml's op lacks */
    const int64_t *v = t->src[VALUES].ne;
    return regroup(t, STATE, SHAPE(v[0], v[0], v[1], v[3])) && split_snapshots(t, VALUES, STATE);
}

static bool selective_scan(const translation *t) { return split_snapshots(t, 1, 0); }

/* ggml has one axis for the tokens of all sequences, and one for a sequence's whole state. Every
 * other source but `by_head` has a row for each token. */
static bool by_sequence(const translation *t, int state, int by_head) {
    if (!t->node->src[0] || !t->node->src[state] || !t->src[state].ne[1]) return false;
    const int64_t size = t->src[0].ne[0], heads = t->src[0].ne[1], sequences = t->src[state].ne[1];
    const int64_t tokens = t->src[0].ne[2] / sequences;
    for (int s = 0; s < state; s++)
        if (s != by_head && !regroup(t, s, SHAPE(size, heads, tokens, sequences))) return false;
    return regroup(t, state, SHAPE(size, size, heads, sequences)) && split_result(t, 0, state, 1);
}

static bool gated_linear_attn(const translation *t) { return by_sequence(t, 4, -1); }
static bool rwkv_wkv6(const translation *t) {
    return by_sequence(t, 5, 3) && regroup(t, 3, SHAPE(t->src[0].ne[0], t->src[0].ne[1]));
}
static bool rwkv_wkv7(const translation *t) { return by_sequence(t, 6, -1); }

/* Before there was a gated form, there was no scale. */
static bool scale_if_gated(const translation *t) {
    return set_param(t, "scale", t->op->words[0] || t->op->words[1] ? float_word(t->op, 0) : 1);
}

static const rule recurrent_rules[] = {
    {.op = "GATED_DELTA_NET", .other_words = BIT(0), .adjust = delta_net},
    {.op = "SSM_SCAN", .other_words = BIT(0), .adjust = selective_scan},
    {.op = "GATED_LINEAR_ATTN", .params = {FLOAT(0, "scale")}, .adjust = gated_linear_attn},
    {.op = "RWKV_WKV6", .adjust = rwkv_wkv6},
    {.op = "RWKV_WKV7", .adjust = rwkv_wkv7},
    {.op = "DSV4_HC_COMB", .params = {FLOAT(0, "eps"), INTEGER(1, "n_iter")}},
    {.op = "DSV4_HC_PRE",
     .params = {FLAG(1, "gated")},
     .other_words = BIT(0),
     .adjust = scale_if_gated},
    {0},
};
