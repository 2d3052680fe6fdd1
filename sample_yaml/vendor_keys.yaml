# A vendor's dialect: a backend that is no dispatch key, entries with options, and ops of its own.
backend: QPU
cpp_namespace: quasar::native
extra_headers:
  - quasar/Runtime.h

supported:
  - abs
  - func: add.Tensor
    fast_path: True
  - func: copy_
    device_check: NoCheck
  - empty.memory_format
  - empty_strided
  - quasar_pack
  - tanh

custom:
  - func: quasar_pack(Tensor self, int lanes=4) -> Tensor
    variants: function
  - func: quasar_unpack_(Tensor(a!) self) -> Tensor(a!)

custom_autograd:
  - func: quasar_attention(Tensor query, Tensor key, Tensor value) -> Tensor

blacklist:
  - a_name_that_is_no_op
