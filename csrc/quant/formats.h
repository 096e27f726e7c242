/* A `<name>_format` for each of BLOCK_TYPES. */
#pragma once

#include "quant/iq4_nl.h"
#include "quant/iq4_xs.h"
#include "quant/mxfp4.h"
#include "quant/q2_K.h"
#include "quant/q3_K.h"
#include "quant/q4_0.h"
#include "quant/q4_1.h"
#include "quant/q4_K.h"
#include "quant/q5_0.h"
#include "quant/q5_1.h"
#include "quant/q5_K.h"
#include "quant/q6_K.h"
#include "quant/q8_0.h"
