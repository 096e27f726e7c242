#pragma once

#define RECURRENT_OPS(X)
