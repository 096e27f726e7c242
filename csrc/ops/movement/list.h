#pragma once

#define MOVEMENT_OPS(X) X(cpy) X(set_rows)
