#pragma once

#include "kernels/map.h"

#define ELEMENTWISE_OPS(X) ALL_MAPS(X) X(add_id)
