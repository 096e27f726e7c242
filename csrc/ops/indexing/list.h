#pragma once

#define INDEXING_OPS(X) X(argmax) X(gather) X(get_rows) X(scatter_max) X(argsort) X(top_k)
