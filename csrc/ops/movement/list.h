#pragma once

#define MOVEMENT_OPS(X) X(cont) X(cpy) X(dup) X(set_rows)
