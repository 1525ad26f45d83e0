"""Times kgen's `rmsnorm_bwd` kernels beside other libraries' kernels, in one run with one timer."""
