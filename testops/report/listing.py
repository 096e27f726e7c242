"""`--list-ops` and `--show-coverage`, laid out as test-backend-ops lays them out."""

from testops.cases import RECORDS

# The ops of ggml 1.0 that compute something, by the names that its tests use.
_GGML_OPS = """
ABS ACC ADD ADD_ID ADD_REL_POS ARANGE ARGMAX ARGSORT CEIL CLAMP COL2IM_1D CONCAT CONV_2D CONV_2D_DW
CONV_3D CONV_TRANSPOSE_1D CONV_TRANSPOSE_2D COS COUNT_EQUAL CPY CROSS_ENTROPY_LOSS
CROSS_ENTROPY_LOSS_BACK CUMSUM CUSTOM DIAG DIV DSV4_HC_COMB DSV4_HC_POST DSV4_HC_PRE DUP ELU EXP
EXPM1 FILL FLASH_ATTN_BACK FLASH_ATTN_EXT FLOOR GATED_DELTA_NET GATED_LINEAR_ATTN GEGLU GEGLU_ERF
GEGLU_QUICK GELU GELU_ERF GELU_QUICK GET_REL_POS GET_ROWS GET_ROWS_BACK GROUP_NORM HARDSIGMOID
HARDSWISH IM2COL IM2COL_3D IM2COL_BACK L2_NORM LEAKY_RELU LIGHTNING_INDEXER LOG MAP_CUSTOM1
MAP_CUSTOM2 MAP_CUSTOM3 MEAN MUL MUL_MAT MUL_MAT_ID NEG NORM OPT_STEP_ADAMW OPT_STEP_SGD OUT_PROD
PAD PAD_REFLECT_1D POOL_1D POOL_2D POOL_2D_BACK REGLU RELU REPEAT REPEAT_BACK RMS_NORM
RMS_NORM_BACK ROLL ROPE ROPE_BACK ROUND RWKV_WKV6 RWKV_WKV7 SCALE SET SET_ROWS SGN SIGMOID
SIGMOID_BACK SILU SILU_BACK SIN SLEEP SOFTPLUS SOFT_MAX SOFT_MAX_BACK SOLVE_TRI SQR SQRT SSM_CONV
SSM_SCAN STEP SUB SUM SUM_ROWS SWIGLU SWIGLU_CLAMP SWIGLU_OAI TANH TIMESTEP_EMBEDDING TOP_K
TOP_K_MASK TRI TRUNC UPSCALE WIN_PART WIN_UNPART XIELU
"""


def list_ops() -> None:
    print("GGML operations:")
    for name in sorted(RECORDS):
        print(f"  {name}")
    print(f"\nTotal: {len(RECORDS)} operations")


def show_coverage() -> None:
    tested = [name for name, record in RECORDS.items() if not record.is_fused]
    untested = sorted(set(_GGML_OPS.split()) - set(tested))
    total = len(tested) + len(untested)
    print(f"Operations covered by tests ({len(tested)}):")
    for name in sorted(tested):
        print(f"  ✓ {name}")
    print(f"\nOperations without tests ({len(untested)}):")
    for name in untested:
        print(f"  ✗ {name}")
    print("\nCoverage Summary:")
    print(f"  Total operations: {total}")
    print(f"  Tested operations: {len(tested)}")
    print(f"  Untested operations: {len(untested)}")
    print(f"  Coverage: {len(tested) / total:.1%}")
