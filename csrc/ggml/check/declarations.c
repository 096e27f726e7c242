/* Compiled only by `build.py --ggml-src DIR`: holds our declarations against that ggml's own. */
#include "ggml-backend-impl.h"
#include "ggml/host/abi.h"

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #theirs " has changed")
#define TENSOR(ours, theirs) SAME(offsetof(host_tensor, ours), offsetof(struct ggml_tensor, theirs))

SAME(sizeof(host_tensor), sizeof(struct ggml_tensor));
SAME(sizeof(host_device), sizeof(struct ggml_backend_device));
SAME(sizeof(host_registry), sizeof(struct ggml_backend_reg));
SAME(sizeof(host_properties), sizeof(struct ggml_backend_dev_props));
SAME(sizeof(host_context_options), sizeof(struct ggml_init_params));
TENSOR(buffer, buffer);
TENSOR(ne, ne);
TENSOR(nb, nb);
TENSOR(op, op);
TENSOR(words, op_params);
TENSOR(flags, flags);
TENSOR(src, src);
TENSOR(view_src, view_src);
TENSOR(view_offset, view_offs);
TENSOR(data, data);
TENSOR(name, name);
TENSOR(extra, extra);
SAME(HOST_OUTPUT, GGML_TENSOR_FLAG_OUTPUT);
SAME(HOST_NO_MEMORY, GGML_STATUS_ALLOC_FAILED);
SAME(HOST_ABORTED, GGML_STATUS_ABORTED);
SAME(HOST_GPU, GGML_BACKEND_DEVICE_TYPE_GPU);
SAME(HOST_INTEGRATED_GPU, GGML_BACKEND_DEVICE_TYPE_IGPU);
SAME(HOST_WEIGHTS, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
