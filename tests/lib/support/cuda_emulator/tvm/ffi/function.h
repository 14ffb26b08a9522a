// The real header takes longer to compile than a kernel, and the launchers use only this of it.
#define TVM_FFI_SAFE_CALL_BEGIN()
#define TVM_FFI_SAFE_CALL_END() return 0
