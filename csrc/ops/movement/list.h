#pragma once

/* clang-format off */
#define MOVEMENT_OPS(X) \
    X(cont) X(cpy) X(dup) X(set_rows) X(concat) X(repeat) X(fill) X(arange) \
    X(pad) X(pad_reflect_1d) X(roll) X(set) X(acc) X(tri) X(diag) X(win_part) X(win_unpart)
/* clang-format on */
