# A stand-in for a ROCm PyTorch image: Debian's HIP runtime, and a CUDA torch that says it is for HIP.
# It is enough to compile, link and load an op. No kernel can run on it, and its wheels must never ship.
FROM @BASE@
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv libamdhip64-5 && \
    python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
COPY disguise_torch.py /tmp/
@ONLINE@ pip install --no-cache-dir uv && uv pip install --no-cache --python /opt/venv torch==2.14.1 && \
    python3 /tmp/disguise_torch.py 5.7.31921-0
USER 1001
