#pragma once

#define WINDOW_OPS(X)
