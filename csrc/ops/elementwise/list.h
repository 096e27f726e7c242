#pragma once

#define ELEMENTWISE_OPS(X) X(add) X(sub) X(mul) X(div) X(scale) X(silu) X(gelu) X(swiglu) X(geglu)
