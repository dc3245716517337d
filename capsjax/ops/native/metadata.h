// What XLA asks of every handler that `jax.ffi` registers.
#pragma once

#include "xla/ffi/api/c_api.h"

// Answers, if this call only asks for the version of the interface and the handler's traits.
inline bool gives_metadata(XLA_FFI_CallFrame* frame, XLA_FFI_Handler_Traits traits = 0) {
  auto* extension = frame->extension_start;  // The name of its type differs between JAX versions.
  if (!extension || extension->type != XLA_FFI_Extension_Metadata) return false;
  XLA_FFI_Metadata* metadata = ((XLA_FFI_Metadata_Extension*)extension)->metadata;
  metadata->api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                           XLA_FFI_API_MINOR};
  metadata->traits = traits;
  return true;
}
