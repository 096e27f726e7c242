#pragma once

#define REDUCTION_OPS(X) X(soft_max) X(rms_norm) X(norm)
