namespace tvm::ffi {
struct CUDADeviceGuard {
  explicit CUDADeviceGuard(int) {}
};
}  // namespace tvm::ffi
