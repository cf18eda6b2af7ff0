# The same stand-in on Debian's `sid` suite, which has a newer ROCm than any release.
# Its hipcc is 7.0.2 and its HIP is 6.4, so the two numbers differ as they do from ROCm 10 on.
FROM @BASE@
COPY host.conf /etc/apt/apt.conf.d/
RUN keyring=/usr/share/keyrings/debian-archive-keyring.gpg && \
    echo "deb [signed-by=$keyring] http://deb.debian.org/debian sid main" > /etc/apt/sources.list.d/sid.list && \
    apt-get update && apt-get install --yes --no-install-recommends python3-venv libamdhip64-6 && \
    python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
COPY disguise_torch.py /tmp/
@ONLINE@ pip install --no-cache-dir uv && uv pip install --no-cache --python /opt/venv torch==2.14.1 && \
    python3 /tmp/disguise_torch.py 6.4.43484-0 7.0.2
USER 1001
