"""opbake beside its peers, on the same toolchain, archs and ops. Run with `make benchmark`."""
