#!/bin/sh
# Not a compiler. Older DeepSpeed releases ask nvcc for its version on import once they see a GPU.
case "$*" in
    -V | --version) echo "Cuda compilation tools, release @VERSION@, V@VERSION@ (version only: opbake)" ;;
    *)
        echo "nvcc: error: this image has no CUDA compiler. Add the op to ops: in the matrix and rebuild." >&2
        exit 1
        ;;
esac
