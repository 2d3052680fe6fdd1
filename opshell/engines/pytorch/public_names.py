"""The session's names that PyTorch has under the same name. An export reads them too, where torch may be absent."""

FROM_TORCH = (
    *("Tensor", "tensor", "from_numpy", "from_dlpack", "zeros", "ones", "empty", "full", "arange", "randn", "rand"),
    *("manual_seed", "ops", "no_grad", "enable_grad", "inference_mode", "autocast"),
    *("float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8"),
)
FROM_LIBRARY = ("Library", "fallthrough_kernel", "register_autograd", "register_fake", "custom_op")
