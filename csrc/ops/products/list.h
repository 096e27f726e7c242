#pragma once

#define PRODUCTS_OPS(X) X(mul_mat) X(mul_mat_id) X(out_prod)
