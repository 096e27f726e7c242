#pragma once

#define ATTENTION_OPS(X) X(flash_attn_ext) X(rope) X(rope_back)
