#pragma once

/* clang-format off */
#define WINDOW_OPS(X) \
    X(im2col) X(im2col_3d) X(col2im_1d) X(conv_2d) X(conv_3d) X(conv_2d_dw) \
    X(conv_transpose_1d) X(conv_transpose_2d) X(pool_1d) X(pool_2d) X(upscale)
/* clang-format on */
