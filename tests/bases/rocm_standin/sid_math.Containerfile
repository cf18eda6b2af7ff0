# A real ROCm torch loads hipBLAS and hipRAND, and some ops count on that. This stand-in for the two
# has the names that Debian's real libraries export, and no code.
FROM @BASE@-devel AS names
USER 0
WORKDIR /tmp/math
RUN apt-get download libhipblas2 libhiprand1 && for deb in *.deb; do dpkg-deb --extract "$deb" .; done && \
    nm --dynamic --defined-only --without-symbol-versions usr/lib/*/libhip*.so.[0-9] | \
    sed -n 's/.* T \(hip[A-Za-z0-9_]*\)$/void \1(void) {}/p' | gcc -shared -x c - -o /libhipmath.so

FROM @BASE@
COPY --from=names /libhipmath.so /opt/
ENV LD_PRELOAD=/opt/libhipmath.so
