# A stand-in for AMD's development image: hipcc 7.0.2, and the real headers of every math library that an op includes.
FROM @BASE@
USER 0
RUN apt-get install --yes --no-install-recommends hipcc libamdhip64-dev g++ && \
    mkdir -p /tmp/debs /opt/rocm/bin /opt/rocm/.info && echo 7.0.2 > /opt/rocm/.info/version && cd /tmp/debs && \
    apt-get download libhipblas-dev libhipblas-common-dev libhipblaslt-dev libhipsparse-dev libhipsolver-dev \
    librocthrust-dev librocprim-dev librocblas-dev libhiprand-dev librocrand-dev libhipcub-dev && \
    for deb in *.deb; do dpkg-deb --extract "$deb" unpacked; done && \
    mv unpacked/usr/include /opt/rocm/include && \
    printf '#!/bin/sh\nexec /usr/bin/hipcc "$@"\n' > /opt/rocm/bin/hipcc && chmod +x /opt/rocm/bin/hipcc
# HIP's headers define __noinline__, which breaks the <format> of sid's own g++. AMD's images have an older one.
RUN apt-get install --yes --no-install-recommends g++-14
COPY hipify_collectives.py /tmp/
RUN python3 /tmp/hipify_collectives.py
ENV PATH=/opt/rocm/bin:$PATH CC=gcc-14 CXX=g++-14
USER 1001
