// What a trace keeps of a hop's arguments and results: a row of 64-bit words, which values.py reads.
//
// A value is a tag, a count, and that many words. A list's one word is its length, and its first items follow it.
#pragma once
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/core/impl/PythonDispatcherTLS.h>

#include <cstring>
#include <string_view>
#include <vector>

namespace opshell {

using Words = std::vector<int64_t>;

enum Tag { NONE, BOOL, INT, FLOAT, COMPLEX, STRING, LABEL, DEVICE, TENSOR, LIST };
constexpr size_t MAX_ITEMS = 6, MAX_TEXT = 200;
constexpr int64_t UNKNOWN_SIZE = -1, SYMBOLIC_SIZE = -2;

inline int64_t bits_of(double number) {
  int64_t bits;
  std::memcpy(&bits, &number, sizeof bits);
  return bits;
}

template <class... Numbers>
void put(Words& words, Tag tag, Numbers... numbers) {
  words.push_back(tag), words.push_back(sizeof...(numbers));
  (words.push_back(static_cast<int64_t>(numbers)), ...);
}

inline void put_text(Words& words, Tag tag, std::string_view text) {
  text = text.substr(0, MAX_TEXT);
  words.insert(words.end(), {tag, static_cast<int64_t>(text.size())});
  for (unsigned char byte : text) words.push_back(byte);
}

// The 1 of `x + 1` is a tensor in C++, and is shown as the number that the program wrote.
inline bool put_wrapped_number(Words& words, const c10::TensorImpl& tensor) {
  if (!tensor.is_wrapped_number() || typeid(tensor) != typeid(c10::TensorImpl) || !tensor.is_cpu()) return false;
  const void* data = tensor.has_storage() ? tensor.storage().data() : nullptr;
  if (!data) return false;
  auto* numbers = static_cast<const int64_t*>(data);
  switch (tensor.dtype().toScalarType()) {
    case c10::kBool:
      return put(words, BOOL, *static_cast<const bool*>(data)), true;
    case c10::kLong:
      return put(words, INT, numbers[0]), true;
    case c10::kDouble:
      return put(words, FLOAT, numbers[0]), true;
    case c10::kComplexDouble:
      return put(words, COMPLEX, numbers[0], numbers[1]), true;
    default:
      return false;
  }
}

// It reads what C++ holds. Asking a Python subclass for its sizes or device would be a call that the program sees.
inline void put_tensor(Words& words, const c10::TensorImpl& tensor) {
  if (put_wrapped_number(words, tensor)) return;
  auto device = tensor.device_opt_.value_or(c10::Device(c10::kCPU));
  size_t start = words.size();
  put(words, TENSOR, tensor.dtype().toScalarType(), device.type(), device.index());
  if (tensor.is_nested() && !tensor.is_python_dispatch()) {
    words.push_back(UNKNOWN_SIZE);
  } else {
    std::optional<c10::impl::DisablePythonDispatcher> untraced;  // a wrapper in C++ may ask its own tensor
    if (typeid(tensor) != typeid(c10::TensorImpl)) untraced.emplace();
    for (auto& size : tensor.is_python_dispatch() ? tensor.sym_sizes_default() : tensor.sym_sizes())
      words.push_back(size.is_heap_allocated() ? SYMBOLIC_SIZE : size.as_int_unchecked());
  }
  words[start + 1] = words.size() - start - 2;
}

inline void put_value(Words& words, const c10::IValue& value) {
  if (value.isTensor()) {
    auto& tensor = value.toTensor();
    return tensor.defined() ? put_tensor(words, *tensor.unsafeGetTensorImpl()) : put_text(words, LABEL, "None");
  }
  if (value.isNone()) return put(words, NONE);
  if (value.isInt()) return put(words, INT, value.toInt());
  if (value.isBool()) return put(words, BOOL, value.toBool());
  if (value.isDouble()) return put(words, FLOAT, bits_of(value.toDouble()));
  if (value.isList() || value.isTuple()) {
    auto items = value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
    put(words, LIST, items.size());
    for (auto& item : items.size() > MAX_ITEMS ? items.slice(0, MAX_ITEMS - 1) : items) put_value(words, item);
  } else if (value.isDevice()) {
    put(words, DEVICE, value.toDevice().type(), value.toDevice().index());
  } else if (value.isString()) {
    put_text(words, STRING, value.toStringRef());
  } else if (value.isComplexDouble()) {
    put(words, COMPLEX, bits_of(value.toComplexDouble().real()), bits_of(value.toComplexDouble().imag()));
  } else {
    put_text(words, LABEL, value.isObject() ? "ScriptObject" : value.isStorage() ? "UntypedStorage" : value.tagKind());
  }
}

inline void put_values(Words& words, c10::ArrayRef<c10::IValue> values) {
  for (auto& value : values) {
    size_t start = words.size();
    try {
      put_value(words, value);
    } catch (const std::exception&) {  // a kind of tensor that has no sizes must not fail because it is traced
      words.resize(start);
      put_text(words, LABEL, "…");
    }
  }
}

}  // namespace opshell
