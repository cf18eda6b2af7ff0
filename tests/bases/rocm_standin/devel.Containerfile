# A stand-in for AMD's development image: Debian's real hipcc, and the math libraries' headers alone.
FROM @BASE@
USER 0
RUN apt-get install --yes --no-install-recommends hipcc libamdhip64-dev g++ clang-19 clang-tools-19 lld-19 && \
    mkdir -p /tmp/debs /opt/rocm/bin /opt/rocm/.info && echo 5.7.1 > /opt/rocm/.info/version && cd /tmp/debs && \
    apt-get download libhipblas-dev libhipsparse-dev libhipsolver-dev librocthrust-dev librocprim-dev && \
    for deb in *.deb; do dpkg-deb --extract "$deb" unpacked; done && \
    mv unpacked/usr/include /opt/rocm/include && mkdir /opt/rocm/include/hipblaslt && \
    echo 'typedef void* hipblasLtHandle_t;' > /opt/rocm/include/hipblaslt/hipblaslt.h && \
    printf '#!/bin/sh\nexec /usr/bin/hipcc "$@"\n' > /opt/rocm/bin/hipcc && chmod +x /opt/rocm/bin/hipcc
ENV PATH=/opt/rocm/bin:$PATH
USER 1001
